// The function is copied twice, with its test for the surrogate true and false, and each copy is flattened until it
// shows which scalars it writes behind its arguments. The surrogate runs first, but its stores only go to variables,
// from which its own loads read. Then the body runs as it is, and each store takes its derivative from the variable.
#include "frontend/normalize/CustomRules.h"

#include <fmt/core.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <set>
#include <utility>

#include "frontend/normalize/Copies.h"
#include "frontend/normalize/Inline.h"
#include "frontend/normalize/Passes.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;
using llvm::Function;
using llvm::Instruction;
using llvm::Value;

constexpr const char* TestName = "__uw_is_surrogate";

std::vector<Instruction*> instructionsOf(Function& function) {
  auto all = llvm::make_pointer_range(llvm::instructions(function));
  return {all.begin(), all.end()};
}

Function* calleeOf(const Instruction& instruction) {
  const auto* call = dyn_cast<llvm::CallBase>(&instruction);
  return call ? call->getCalledFunction() : nullptr;
}

bool isTest(const Instruction* instruction) {
  return calleeOf(*instruction) && calleeOf(*instruction)->getName() == TestName;
}

/// `value`, with the derivative of `surrogate`.
Value* combine(llvm::IRBuilder<>& builder, Value* value, Value* surrogate) {
  llvm::Type* type = value->getType();
  if (type->isAggregateType()) {
    uint64_t count = type->isArrayTy() ? type->getArrayNumElements() : type->getStructNumElements();
    for (unsigned i = 0; i < count; ++i) {
      Value* member = builder.CreateExtractValue(value, i);
      value = builder.CreateInsertValue(value, combine(builder, member, builder.CreateExtractValue(surrogate, i)), i);
    }
    return value;
  }
  std::optional<ir::Type> scalar = scalarType(*type);
  if (!scalar || *scalar == ir::Type::Ptr || *scalar == ir::Type::Bool) return value;
  std::string name = fmt::format("__uw_surrogate_{}", nameOf(*scalar));
  return builder.CreateCall(builder.GetInsertBlock()->getModule()->getOrInsertFunction(name, type, type, type),
                            {value, surrogate});
}

bool holdsPointer(const llvm::Type& type) {
  return type.isPointerTy() || llvm::any_of(type.subtypes(), [](const llvm::Type* t) { return holdsPointer(*t); });
}

/// Makes one function into the two that it stands for, run one after the other.
class Joiner {
 public:
  Joiner(Program& program, Function& function, ir::Location location)
      : program_(program), function_(function), location_(location), builder_(function.getContext()) {}

  void join() {
    if (holdsPointer(*function_.getReturnType()))
      refuse(location_, "returns a pointer or a reference", "return the value");
    Function &surrogate = flattenedCopy(true), &original = flattenedCopy(false);
    llvm::DISubprogram* description = function_.getSubprogram();
    std::vector<Instruction*> body = instructionsOf(function_);
    llvm::DebugLoc place = (*llvm::find_if(body, isTest))->getDebugLoc();
    function_.deleteBody();
    function_.setSubprogram(description);
    builder_.SetInsertPoint(llvm::BasicBlock::Create(function_.getContext(), "", &function_));
    builder_.SetCurrentDebugLocation(place);

    llvm::SmallVector<Value*> arguments(llvm::make_pointer_range(function_.args()));
    llvm::CallInst *first = builder_.CreateCall(&surrogate, arguments),
                   *second = builder_.CreateCall(&original, arguments);
    first->setAttributes(surrogate.getAttributes());
    second->setAttributes(original.getAttributes());
    end_ =
        second->getType()->isVoidTy() ? builder_.CreateRetVoid() : builder_.CreateRet(combine(builder_, second, first));

    std::vector<Instruction*> ofSurrogate = inlineCall(*first), ofOriginal = inlineCall(*second);
    for (Instruction* instruction : ofSurrogate) checkWrite(*instruction, true);
    for (Instruction* instruction : ofOriginal) checkWrite(*instruction, false);
    for (Instruction* instruction : ofSurrogate) divert(*instruction);
    for (Instruction* instruction : ofOriginal) attach(*instruction);
    for (const Output& output : outputs_) finish(output);
  }

 private:
  /// A scalar behind an argument, which the function or its surrogate writes.
  struct Output {
    llvm::Argument* base;
    int64_t offset;
    llvm::Type* type;
    llvm::AllocaInst *surrogate, *hasSurrogate, *isWritten;
  };

  [[noreturn]] void refuse(ir::Location location, std::string_view cause, std::string remedy) const {
    ir::refuse(location,
               fmt::format("cannot attach a custom derivative to '{}': it {}", readableName(function_), cause),
               std::move(remedy));
  }

  Function& flattenedCopy(bool isSurrogate) const {
    llvm::ValueToValueMapTy mapping;
    Function& copy = *llvm::CloneFunction(&function_, mapping);
    for (Instruction* test : instructionsOf(copy)) {
      if (!isTest(test)) continue;
      test->replaceAllUsesWith(llvm::ConstantInt::getBool(test->getType(), isSurrogate));
      test->eraseFromParent();
    }
    copy.addFnAttr(llvm::Attribute::SanitizeThread);
    Passes passes(copy);
    passes.simplify();

    llvm::GlobalValue* root = std::exchange(program_.root, &copy);
    std::vector<Leaf> leaves = std::exchange(program_.leaves, std::vector<Leaf>(copy.arg_size()));
    Inliner inliner(program_);
    do {
      inliner.inlineDirectCalls();
      while (expandTypedCopies(program_)) passes.promote();
      passes.simplify();
    } while (inliner.resolveIndirectCalls());
    expandAllCopies(program_);
    program_.root = root;
    program_.leaves = std::move(leaves);

    for (Instruction* instruction : instructionsOf(copy))
      if (isSurrogate && isExitMarker(*instruction)) instruction->eraseFromParent();
    passes.simplify();
    passes.shapeControl();
    return copy;
  }

  /// Returns the instructions that take its place.
  std::vector<Instruction*> inlineCall(llvm::CallInst& call) const {
    Function& callee = *call.getCalledFunction();
    std::vector<Instruction*> before = instructionsOf(function_);
    std::set<Instruction*> old(before.begin(), before.end());
    old.erase(&call);
    llvm::InlineFunctionInfo info;
    if (!llvm::InlineFunction(call, info, false, nullptr, false).isSuccess())
      refuse(location_, "cannot be inlined", "simplify it");
    callee.eraseFromParent();
    std::vector<Instruction*> added = instructionsOf(function_);
    std::erase_if(added, [&](Instruction* instruction) { return old.contains(instruction); });
    return added;
  }

  /// What an instruction writes to, or null.
  static Value* destinationOf(Instruction& instruction) {
    if (auto* store = dyn_cast<llvm::StoreInst>(&instruction)) return store->getPointerOperand();
    std::optional<Builtin> builtin = builtinCalledBy(instruction);
    return builtin && (ir::infoOf(builtin->opcode).traits & ir::trait::Writes) ? instruction.getOperand(0) : nullptr;
  }

  template <class... Kinds>
  static bool leadsOnlyTo(const Value* pointer) {
    llvm::SmallVector<const Value*> objects;
    llvm::getUnderlyingObjects(pointer, objects, nullptr, 0);
    return llvm::all_of(objects, llvm::IsaPred<Kinds...>);
  }

  std::pair<llvm::Argument*, int64_t> placeOf(Value* pointer) const {
    llvm::APInt offset(64, 0);
    Value* base = pointer->stripAndAccumulateConstantOffsets(function_.getDataLayout(), offset, true);
    return {dyn_cast<llvm::Argument>(base), offset.getSExtValue()};
  }

  /// The output that a load or a store moves, if any.
  Output* outputOf(Instruction& access) {
    auto [base, offset] = placeOf(llvm::getLoadStorePointerOperand(&access));
    llvm::Type* type = llvm::getLoadStoreType(&access);
    auto end = [&](int64_t start, llvm::Type* of) {
      return start + static_cast<int64_t>(function_.getDataLayout().getTypeStoreSize(of));
    };
    for (Output& output : outputs_) {
      if (output.base != base || offset >= end(output.offset, output.type) || output.offset >= end(offset, type))
        continue;
      if (output.offset == offset && output.type == type) return &output;
      refuse(program_.locationOf(access), "takes the same bytes of an argument as two types",
             "use the members by name");
    }
    return nullptr;
  }

  void checkWrite(Instruction& instruction, bool isSurrogate) {
    ir::Location location = program_.locationOf(instruction);
    std::optional<Builtin> builtin = builtinCalledBy(instruction);
    if (isSurrogate && builtin && builtin->opcode == ir::Opcode::Print)
      refuse(location, "has a surrogate that prints", "print in the function itself");
    Value* destination = destinationOf(instruction);
    if (!destination || leadsOnlyTo<llvm::AllocaInst>(destination)) return;
    if (!isSurrogate && leadsOnlyTo<llvm::AllocaInst, llvm::GlobalVariable>(destination)) return;
    auto [base, offset] = placeOf(destination);
    if (!base || !llvm::isa<llvm::StoreInst>(instruction)) {
      refuse(location, "writes here to memory that is not at a fixed place behind one of its arguments",
             "return the results, or pass a pointer to each, and store them in the caller");
    }
    if (outputOf(instruction)) return;
    llvm::Type* type = llvm::getLoadStoreType(&instruction);
    if (holdsPointer(*type)) refuse(location, "stores a pointer", "store an index");
    builder_.SetInsertPoint(&function_.getEntryBlock().front());
    auto variable = [&](llvm::Type* of) {
      llvm::AllocaInst* slot = builder_.CreateAlloca(of);
      builder_.CreateStore(llvm::Constant::getNullValue(of), slot);
      return slot;
    };
    outputs_.push_back(
        {base, offset, type, variable(type), variable(builder_.getInt1Ty()), variable(builder_.getInt1Ty())});
  }

  Value* read(llvm::AllocaInst* variable) { return builder_.CreateLoad(variable->getAllocatedType(), variable); }
  Value* addressOf(const Output& output) {
    return builder_.CreatePtrAdd(output.base, builder_.getInt64(output.offset));
  }

  /// What the surrogate would see in the output just before `position`, where the builder is left.
  Value* asSurrogateSees(const Output& output, Instruction& position) {
    builder_.SetInsertPoint(&position);
    llvm::DebugLoc place = position.getDebugLoc();
    builder_.SetInsertPoint(llvm::SplitBlockAndInsertIfElse(read(output.hasSurrogate), &position, false));
    builder_.SetCurrentDebugLocation(place);
    builder_.CreateStore(builder_.CreateLoad(output.type, addressOf(output)), output.surrogate);
    builder_.CreateStore(builder_.getTrue(), output.hasSurrogate);
    builder_.SetInsertPoint(&position);
    return read(output.surrogate);
  }

  void divert(Instruction& instruction) {
    Value* pointer = llvm::getLoadStorePointerOperand(&instruction);
    if (!pointer) return;
    const Output* output = outputOf(instruction);
    if (!output) return refuseIfReadsOutputs(instruction, *pointer);
    if (auto* store = dyn_cast<llvm::StoreInst>(&instruction)) {
      builder_.SetInsertPoint(store);
      builder_.CreateStore(store->getValueOperand(), output->surrogate);
      builder_.CreateStore(builder_.getTrue(), output->hasSurrogate);
    } else {
      instruction.replaceAllUsesWith(asSurrogateSees(*output, instruction));
    }
    instruction.eraseFromParent();
  }

  void refuseIfReadsOutputs(const Instruction& access, Value& pointer) const {
    llvm::SmallVector<const Value*> objects;
    llvm::getUnderlyingObjects(&pointer, objects, nullptr, 0);
    auto isReached = [&](const Output& output) { return llvm::is_contained(objects, output.base); };
    if (placeOf(&pointer).first || llvm::none_of(outputs_, isReached)) return;
    refuse(program_.locationOf(access), "has a surrogate that reads its own output at an index that varies",
           "work in a local array, and copy it to the output at the end");
  }

  void attach(Instruction& instruction) {
    auto* store = dyn_cast<llvm::StoreInst>(&instruction);
    const Output* output = store ? outputOf(*store) : nullptr;
    if (!output) return;
    Value* surrogate = asSurrogateSees(*output, *store);
    store->setOperand(0, combine(builder_, store->getValueOperand(), surrogate));
    builder_.CreateStore(builder_.getTrue(), output->isWritten);
  }

  /// What only the surrogate wrote keeps its value.
  void finish(const Output& output) {
    builder_.SetInsertPoint(end_);
    Value* hasSurrogate = read(output.hasSurrogate);
    Value* isMissing = builder_.CreateAnd(hasSurrogate, builder_.CreateNot(read(output.isWritten)));
    builder_.SetInsertPoint(llvm::SplitBlockAndInsertIfThen(isMissing, end_, false));
    Value *address = addressOf(output), *old = builder_.CreateLoad(output.type, address);
    builder_.CreateStore(combine(builder_, old, read(output.surrogate)), address);
  }

  Program& program_;
  Function& function_;
  ir::Location location_;
  llvm::IRBuilder<> builder_;
  Instruction* end_ = nullptr;
  std::vector<Output> outputs_;
};

/// The functions that it calls, or whose addresses it has, come first.
void attachWithin(Program& program, llvm::Constant& constant, std::set<const llvm::Constant*>& seen) {
  if (!seen.insert(&constant).second) return;
  auto visitOperands = [&](llvm::User& user) {
    for (Value* operand : user.operands())
      if (auto* inner = llvm::dyn_cast_or_null<llvm::Constant>(operand)) attachWithin(program, *inner, seen);
  };
  auto* function = dyn_cast<Function>(&constant);
  if (!function) return visitOperands(constant);
  std::vector<Instruction*> instructions = instructionsOf(*function);
  for (Instruction* instruction : instructions) visitOperands(*instruction);
  std::erase_if(instructions, std::not_fn(isTest));
  if (instructions.empty()) return;
  ir::Location location = program.locationOf(*instructions.back());
  if (instructions.size() > 1)
    ir::refuse(location, "a function can have only one UNWEAVE_DERIVATIVE", "branch inside its surrogate");
  Joiner(program, *function, location).join();
}

}  // namespace

void attachCustomRules(Program& program) {
  if (!program.module->getFunction(TestName)) return;
  std::set<const llvm::Constant*> seen;
  attachWithin(program, *program.root, seen);
  describeBuiltins(*program.module);
}

}  // namespace unweave::frontend
