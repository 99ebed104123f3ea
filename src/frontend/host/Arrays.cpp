//   x = a[i];   =>   x = i == 1 ? a[1] : a[0];
//   a[i] = x;   =>   a[0] = i == 0 ? x : a[0];  a[1] = i == 1 ? x : a[1];
//
// Locals whose addresses meet, as when two pointers to structs are swapped, are laid end to end and taken as one. Each
// address then becomes an offset, and the offsets that it may have are the choices.
#include "frontend/host/Arrays.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/Utils/Local.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include <bitset>
#include <numeric>

#include "frontend/host/Failures.h"
#include "frontend/host/Library.h"
#include "frontend/normalize/Copies.h"

namespace unweave::frontend {
namespace {

using llvm::AllocaInst;
using llvm::dyn_cast;
using llvm::Instruction;
using llvm::isa;
using llvm::Value;
using Builder = llvm::IRBuilder<>;

/// Each access costs a choice for every element.
constexpr size_t MostNumbers = 16, MostScalarsWithPointers = 256, MostBytes = 8 * MostScalarsWithPointers;

bool isPointer(const Value* value) { return value->getType()->isPointerTy(); }

/// The addresses that are derived from an object, or that meet those, and what is done with them.
struct Web {
  explicit Web(Value& object) {
    addresses.insert(&object);
    for (size_t i = 0; i < addresses.size(); ++i) {
      if (!isa<llvm::GetElementPtrInst, llvm::PHINode, llvm::SelectInst>(addresses[i])) {
        objects.push_back(addresses[i]);
      } else {
        addresses.insert_range(
            llvm::make_filter_range(llvm::cast<Instruction>(addresses[i])->operand_values(), isPointer));
      }
      if (isa<Instruction>(addresses[i]))
        for (llvm::Use& use : addresses[i]->uses()) follow(use);
    }
  }

  void follow(llvm::Use& use) {
    auto* user = llvm::cast<Instruction>(use.getUser());
    if (isa<llvm::GetElementPtrInst, llvm::PHINode, llvm::SelectInst>(user))
      addresses.insert(user);
    else if (isa<llvm::LoadInst>(user) || (isa<llvm::StoreInst>(user) && use.getOperandNo() == 1))
      accesses.push_back(user);
    else if (auto* comparison = dyn_cast<llvm::ICmpInst>(user))
      comparisons.insert(comparison);
    else
      others.insert(user);
  }

  llvm::SetVector<Value*> addresses;
  std::vector<Value*> objects;
  std::vector<Instruction*> accesses;
  llvm::SetVector<llvm::ICmpInst*> comparisons;
  llvm::SetVector<Instruction*> others;
};

class Selector {
 public:
  explicit Selector(AllocaInst& slot) : web_(slot), sizes_(slot.getDataLayout()), name_(sourceName(slot)) {}

  bool rewrite() {
    auto isInside = [&](Instruction* user) {
      return llvm::all_of(user->operands(), [&](Value* side) { return web_.addresses.contains(side); });
    };
    if (!web_.others.empty() || !llvm::all_of(web_.comparisons, isInside) || !layOut()) return false;
    llvm::erase_if(web_.accesses, [](Instruction* access) {
      return isa<AllocaInst>(llvm::getLoadStorePointerOperand(access)->stripInBoundsConstantOffsets());
    });
    findOffsets();
    auto isUnknown = [&](Instruction* access) { return choicesFor(*access).empty(); };
    if (web_.accesses.empty() || llvm::any_of(web_.accesses, isUnknown)) return false;

    // A choice must not take an element that is still unset for one that may be anything.
    for (const Element& element : elements_) {
      Builder start(element.slot->getNextNode());
      start.CreateStore(llvm::Constant::getNullValue(element.type), addressOf(element, start));
    }
    for (llvm::ICmpInst* comparison : web_.comparisons) {
      Value *left = offsetOf(comparison->getOperand(0)), *right = offsetOf(comparison->getOperand(1));
      comparison->replaceAllUsesWith(Builder(comparison).CreateICmp(comparison->getSignedPredicate(), left, right));
    }
    for (Instruction* access : web_.accesses) rewrite(*access);
    return true;
  }

 private:
  using Offsets = std::bitset<2 * MostBytes>;

  struct Element {
    AllocaInst* slot;
    uint64_t offset;  ///< Among all the locals.
    llvm::Type* type;
  };

  /// False unless all the objects are small locals.
  bool layOut() {
    uint64_t end = 0;
    for (Value* object : web_.objects) {
      auto* slot = dyn_cast<AllocaInst>(object);
      if (!slot || !slot->isStaticAlloca() || slot->isArrayAllocation()) return false;
      uint64_t start = std::exchange(end, end + *slot->getAllocationSize(sizes_));
      if (end > MostBytes) return false;
      starts_[slot] = start;
      for (auto [offset, type] : layoutOf(*slot->getAllocatedType(), sizes_).fields)
        elements_.push_back({slot, start + offset, llvmType(type, slot->getContext())});
    }
    bool holdsPointers = llvm::any_of(elements_, [](const Element& element) { return element.type->isPointerTy(); });
    return elements_.size() <= (holdsPointers ? MostScalarsWithPointers : MostNumbers);
  }

  void findOffsets() {
    for (bool changed = true; changed;) {
      changed = false;
      for (Value* address : web_.addresses) {
        Offsets offsets = offsetsFromOperands(llvm::cast<Instruction>(*address));
        changed |= std::exchange(possible_[address], offsets) != offsets;
      }
    }
  }

  Offsets offsetsFromOperands(Instruction& address) {
    Offsets offsets;
    if (isa<AllocaInst>(address)) return offsets.set(starts_.at(&address));
    for (Value* operand : llvm::make_filter_range(address.operand_values(), isPointer)) offsets |= possible_[operand];
    auto* step = dyn_cast<llvm::GEPOperator>(&address);
    if (!step) return offsets;
    llvm::APInt constant(64, 0);
    llvm::SmallMapVector<Value*, llvm::APInt, 4> indices;
    step->collectOffset(sizes_, 64, indices, constant);
    int64_t period = 0, shift = constant.getSExtValue(), count = offsets.size();
    for (const auto& [index, scale] : indices) period = std::gcd(period, scale.getSExtValue());
    if (period == 0) return shift < 0 ? offsets >> -shift : offsets << shift;
    Offsets spread;
    for (int64_t from = 0; from < count; ++from) {
      int64_t first = ((from + shift) % period + period) % period;
      if (!offsets[from] || first >= count || spread[first]) continue;
      for (int64_t to = first; to < count; to += period) spread.set(to);
    }
    return spread;
  }

  std::vector<Element> choicesFor(Instruction& access) {
    const Offsets& offsets = possible_[llvm::getLoadStorePointerOperand(&access)];
    std::vector<Element> choices;
    for (const Element& element : elements_)
      if (offsets[element.offset] && element.type == llvm::getLoadStoreType(&access)) choices.push_back(element);
    return choices;
  }

  Value* offsetOf(Value* address) {
    if (Value* known = offsets_.lookup(address)) return known;
    auto& instruction = llvm::cast<Instruction>(*address);
    Builder builder(&instruction);
    if (isa<AllocaInst>(address)) return builder.getInt64(starts_.at(address));
    if (auto* phi = dyn_cast<llvm::PHINode>(address)) {
      llvm::PHINode* merged = builder.CreatePHI(builder.getInt64Ty(), phi->getNumIncomingValues());
      offsets_[phi] = merged;
      for (auto [value, from] : llvm::zip(phi->incoming_values(), phi->blocks()))
        merged->addIncoming(offsetOf(value), from);
      return merged;
    }
    auto operand = [&](unsigned index) { return offsetOf(instruction.getOperand(index)); };
    Value* offset = isa<llvm::SelectInst>(address)
                        ? builder.CreateSelect(instruction.getOperand(0), operand(1), operand(2))
                        : builder.CreateAdd(operand(0), llvm::emitGEPOffset(&builder, sizes_, &instruction, true));
    return offsets_[address] = offset;
  }

  Value* addressOf(const Element& element, Builder& builder) const {
    return builder.CreateInBoundsPtrAdd(element.slot, builder.getInt64(element.offset - starts_.at(element.slot)));
  }

  void rewrite(Instruction& access) {
    Value* offset = offsetOf(llvm::getLoadStorePointerOperand(&access));
    auto* store = dyn_cast<llvm::StoreInst>(&access);
    Builder builder(&access);
    Value *isInside = builder.getFalse(), *loaded = nullptr;
    for (const Element& element : choicesFor(access)) {
      Value* matches = builder.CreateICmpEQ(offset, builder.getInt64(element.offset));
      Value* address = addressOf(element, builder);
      Value* held = builder.CreateLoad(element.type, address);
      isInside = builder.CreateOr(isInside, matches);
      if (store)
        builder.CreateStore(builder.CreateSelect(matches, store->getValueOperand(), held), address);
      else
        loaded = loaded ? builder.CreateSelect(matches, held, loaded) : held;
    }
    failIf(*builder.CreateNot(isInside), access,
           "the index is outside " + (name_.empty() ? "the array" : "'" + name_ + "'"));
    if (loaded) {
      setSourceName(*loaded, name_);
      access.replaceAllUsesWith(loaded);
    }
    access.eraseFromParent();
  }

  Web web_;
  const llvm::DataLayout& sizes_;
  std::string name_;
  std::vector<Element> elements_;
  std::map<const Value*, uint64_t> starts_;
  std::map<const Value*, Offsets> possible_;
  llvm::DenseMap<const Value*, Value*> offsets_;
};

bool isInLoop(Instruction& instruction) {
  llvm::SetVector<llvm::BasicBlock*> reached(llvm::from_range, llvm::successors(instruction.getParent()));
  for (size_t i = 0; i < reached.size(); ++i) reached.insert_range(llvm::successors(reached[i]));
  return reached.contains(instruction.getParent());
}

bool moveToStack(llvm::CallInst& allocation) {
  const auto* bytes = dyn_cast<llvm::ConstantInt>(allocation.getArgOperand(0));
  if (!bytes || bytes->getZExtValue() > MostBytes || bytes->getZExtValue() % sizeof(void*) != 0) return false;
  Web web(allocation);
  auto isHarmless = [&](Instruction* user) {
    return isCallOf(*user, FreeBuiltin) ? user->getOperand(0) == &allocation : isHiddenCopy(*user);
  };
  auto movesPointer = [](Instruction* access) { return llvm::getLoadStoreType(access)->isPointerTy(); };
  if (!llvm::all_of(web.others, isHarmless) || llvm::none_of(web.accesses, movesPointer) || isInLoop(allocation))
    return false;
  Builder start(&allocation.getFunction()->getEntryBlock().front());
  AllocaInst* slot = start.CreateAlloca(llvm::ArrayType::get(start.getPtrTy(), bytes->getZExtValue() / sizeof(void*)));
  slot->setAlignment(llvm::Align(alignof(std::max_align_t)));
  slot->takeName(&allocation);
  for (Instruction* user : web.others)
    if (isCallOf(*user, FreeBuiltin)) user->eraseFromParent();
  allocation.replaceAllUsesWith(slot);
  allocation.eraseFromParent();
  return true;
}

}  // namespace

bool moveToStack(llvm::Function& function) {
  std::vector<llvm::CallInst*> allocations;
  for (Instruction& instruction : llvm::instructions(function))
    if (isCallOf(instruction, AllocateBuiltin)) allocations.push_back(llvm::cast<llvm::CallInst>(&instruction));
  return llvm::count_if(allocations, [](llvm::CallInst* allocation) { return moveToStack(*allocation); }) != 0;
}

bool selectAmongElements(llvm::Function& function) {
  std::vector<AllocaInst*> slots;
  for (Instruction& instruction : function.getEntryBlock())
    if (auto* slot = dyn_cast<AllocaInst>(&instruction)) slots.push_back(slot);
  return llvm::count_if(slots, [](AllocaInst* slot) { return Selector(*slot).rewrite(); }) != 0;
}

}  // namespace unweave::frontend
