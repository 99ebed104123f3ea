//   x = a[i];   =>   x = i == 1 ? a[1] : a[0];
//   a[i] = x;   =>   a[0] = i == 0 ? x : a[0];  a[1] = i == 1 ? x : a[1];
//
// Derivatives can follow a pointer through values, and not through the host's memory.
#include "frontend/host/Arrays.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/Utils/Local.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <numeric>

#include "frontend/host/Failures.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;
using llvm::Instruction;
using llvm::Value;

/// Each access costs a choice for every element.
constexpr size_t MostNumbers = 16, MostScalarsWithPointers = 256;

class LocalArray {
 public:
  explicit LocalArray(llvm::AllocaInst& slot) : slot_(slot), sizes_(slot.getDataLayout()) {}

  bool rewrite() {
    if (!isSmall() || !findUses() || llvm::all_of(accesses_, [&](Instruction* access) { return isDirect(*access); }))
      return false;
    for (Instruction* access : accesses_)
      if (!isDirect(*access) && candidatesFor(*access).empty()) return false;

    // A choice must not take an element that is still unset for one that may be anything.
    llvm::IRBuilder<> start(&*slot_.getParent()->getFirstNonPHIOrDbgOrAlloca());
    for (auto [offset, type] : fields_)
      start.CreateStore(llvm::Constant::getNullValue(llvmType(type, slot_.getContext())), elementAt(start, offset));
    for (llvm::ICmpInst* comparison : comparisons_) {
      Value *left = offsetOf(comparison->getOperand(0)), *right = offsetOf(comparison->getOperand(1));
      comparison->replaceAllUsesWith(
          llvm::IRBuilder<>(comparison).CreateICmp(comparison->getSignedPredicate(), left, right));
    }
    for (Instruction* access : accesses_)
      if (!isDirect(*access)) rewrite(*access);
    return true;
  }

 private:
  bool isSmall() {
    llvm::Type& type = *slot_.getAllocatedType();
    if (!slot_.isStaticAlloca() || slot_.isArrayAllocation() ||
        sizes_.getTypeAllocSize(&type) > 8 * MostScalarsWithPointers)
      return false;
    fields_ = layoutOf(type, sizes_).fields;
    bool holdsPointers = std::ranges::count(fields_, ir::Type::Ptr, &ir::Layout::Field::type) != 0;
    return fields_.size() <= (holdsPointers ? MostScalarsWithPointers : MostNumbers);
  }

  /// False if an address in the array goes anywhere but to an access or a comparison with another.
  bool findUses() {
    llvm::SetVector<Value*> addresses;
    addresses.insert(&slot_);
    llvm::SetVector<Instruction*> joins;
    for (size_t i = 0; i < addresses.size(); ++i) {
      for (llvm::Use& use : addresses[i]->uses()) {
        auto* user = llvm::cast<Instruction>(use.getUser());
        bool isAccess =
            llvm::isa<llvm::LoadInst>(user) || (llvm::isa<llvm::StoreInst>(user) && use.getOperandNo() == 1);
        if (isAccess && !user->isVolatile()) {
          accesses_.push_back(user);
          continue;
        }
        if (!llvm::isa<llvm::GetElementPtrInst, llvm::PHINode, llvm::SelectInst, llvm::ICmpInst>(user)) return false;
        joins.insert(user);
        auto* comparison = dyn_cast<llvm::ICmpInst>(user);
        comparison ? comparisons_.insert(comparison) : addresses.insert(user);
      }
    }
    auto isOurs = [&](Value* operand) { return !operand->getType()->isPointerTy() || addresses.contains(operand); };
    return llvm::all_of(joins, [&](Instruction* join) { return llvm::all_of(join->operands(), isOurs); });
  }

  bool isDirect(Instruction& access) const {
    llvm::APInt offset(64, 0);
    return llvm::getLoadStorePointerOperand(&access)->stripAndAccumulateConstantOffsets(sizes_, offset, true) == &slot_;
  }

  /// The offsets of the scalars that an access may mean: those of its type, and in an array of structs of its field.
  std::vector<uint64_t> candidatesFor(Instruction& access) const {
    llvm::APInt constant(64, 0);
    llvm::SmallMapVector<Value*, llvm::APInt, 4> indices;
    Value* base = llvm::getLoadStorePointerOperand(&access);
    for (llvm::GEPOperator* step; (step = dyn_cast<llvm::GEPOperator>(base)); base = step->getPointerOperand())
      step->collectOffset(sizes_, 64, indices, constant);
    int64_t period = base == &slot_ ? 0 : 1;
    for (const auto& [index, scale] : indices) period = std::gcd(period, scale.getSExtValue());
    std::vector<uint64_t> offsets;
    for (auto [offset, type] : fields_) {
      bool isInStep = (static_cast<int64_t>(offset) - constant.getSExtValue()) % std::max<int64_t>(period, 1) == 0;
      if (isInStep && type == scalarType(*llvm::getLoadStoreType(&access))) offsets.push_back(offset);
    }
    return offsets;
  }

  Value* offsetOf(Value* address) {
    if (Value* known = offsets_.lookup(address)) return known;
    llvm::IRBuilder<> builder(llvm::cast<Instruction>(address));
    if (address == &slot_) return builder.getInt64(0);
    if (auto* phi = dyn_cast<llvm::PHINode>(address)) {
      llvm::PHINode* merged = builder.CreatePHI(builder.getInt64Ty(), phi->getNumIncomingValues());
      offsets_[phi] = merged;
      for (auto [value, from] : llvm::zip(phi->incoming_values(), phi->blocks()))
        merged->addIncoming(offsetOf(value), from);
      return merged;
    }
    auto* choice = dyn_cast<llvm::SelectInst>(address);
    Value* offset =
        choice ? builder.CreateSelect(choice->getCondition(), offsetOf(choice->getTrueValue()),
                                      offsetOf(choice->getFalseValue()))
               : builder.CreateAdd(offsetOf(llvm::cast<llvm::User>(address)->getOperand(0)),
                                   llvm::emitGEPOffset(&builder, sizes_, llvm::cast<llvm::User>(address), true));
    return offsets_[address] = offset;
  }

  Value* elementAt(llvm::IRBuilder<>& builder, uint64_t offset) {
    return builder.CreateInBoundsPtrAdd(&slot_, builder.getInt64(offset));
  }

  void rewrite(Instruction& access) {
    Value* offset = offsetOf(llvm::getLoadStorePointerOperand(&access));
    auto* store = dyn_cast<llvm::StoreInst>(&access);
    llvm::IRBuilder<> builder(&access);
    Value *isInside = builder.getFalse(), *loaded = nullptr;
    for (uint64_t candidate : candidatesFor(access)) {
      Value* matches = builder.CreateICmpEQ(offset, builder.getInt64(candidate));
      Value* element = elementAt(builder, candidate);
      Value* held = builder.CreateLoad(llvm::getLoadStoreType(&access), element);
      isInside = builder.CreateOr(isInside, matches);
      if (store)
        builder.CreateStore(builder.CreateSelect(matches, store->getValueOperand(), held), element);
      else
        loaded = loaded ? builder.CreateSelect(matches, held, loaded) : held;
    }
    std::string name = sourceName(slot_);
    failIf(*builder.CreateNot(isInside), access,
           "the index is outside " + (name.empty() ? "the array" : "'" + name + "'"));
    if (loaded) {
      setSourceName(*loaded, name);
      access.replaceAllUsesWith(loaded);
    }
    access.eraseFromParent();
  }

  llvm::AllocaInst& slot_;
  const llvm::DataLayout& sizes_;
  std::vector<ir::Layout::Field> fields_;
  std::vector<Instruction*> accesses_;
  llvm::SetVector<llvm::ICmpInst*> comparisons_;
  llvm::DenseMap<const Value*, Value*> offsets_;
};

}  // namespace

bool selectAmongElements(llvm::Function& function) {
  std::vector<llvm::AllocaInst*> slots;
  for (Instruction& instruction : function.getEntryBlock())
    if (auto* slot = dyn_cast<llvm::AllocaInst>(&instruction)) slots.push_back(slot);
  bool changed = false;
  for (llvm::AllocaInst* slot : slots) changed |= LocalArray(*slot).rewrite();
  return changed;
}

}  // namespace unweave::frontend
