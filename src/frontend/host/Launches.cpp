#include "frontend/host/Launches.h"

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include "frontend/host/Failures.h"
#include "frontend/host/Library.h"
#include "frontend/normalize/Callees.h"

namespace unweave::frontend {
namespace {

using llvm::CallInst;
using llvm::Value;
using Values = std::vector<Value*>;

constexpr llvm::StringLiteral LaunchPrefix = "unweave.launch.";
constexpr const char *Configure = "__uw_configure", *LaunchPacked = "__uw_launch_packed";
constexpr unsigned ShapeOperands = ir::launch_operand::Count;

/// `addresses` say where the arguments are.
void emitLaunch(llvm::IRBuilder<>& builder, llvm::Function& stub, const std::vector<SourceType>& parameters,
                Values operands, const Values& addresses) {
  for (auto [parameter, address] : llvm::zip(parameters, addresses)) {
    for (const Leaf& leaf : leavesOf(parameter)) {
      operands.push_back(builder.CreateAlignedLoad(llvmType(leaf.type, stub.getContext()),
                                                   builder.CreateInBoundsPtrAdd(address, builder.getInt64(leaf.offset)),
                                                   llvm::commonAlignment(llvm::Align(parameter.align), leaf.offset)));
    }
  }
  auto types = llvm::map_to_vector(operands, [](const Value* operand) { return operand->getType(); });
  llvm::FunctionCallee launch = stub.getParent()->getOrInsertFunction(
      (LaunchPrefix + stub.getName()).str(), llvm::FunctionType::get(builder.getVoidTy(), types, false));
  // One launch in the source stays one site, so no loop that holds it is unrolled.
  builder.CreateCall(launch, operands)->setCannotDuplicate();
}

Value* addressOf(llvm::Argument& argument, const SourceType& type, llvm::IRBuilder<>& builder) {
  bool isPointer = type.kind == SourceType::Kind::Pointer || type.spelling.ends_with("nullptr_t");
  if (argument.getType()->isPointerTy() && !isPointer) return &argument;
  Value* value = argument.getType()->isIntegerTy(1) ? builder.CreateZExt(&argument, builder.getInt8Ty()) : &argument;
  Value* slot = builder.CreateAlloca(value->getType());
  builder.CreateStore(value, slot);
  return slot;
}

void defineStub(llvm::Function& stub, const std::vector<SourceType>& parameters) {
  stub.deleteBody();
  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(stub.getContext(), "", &stub));
  Values addresses;
  for (auto [argument, type] : llvm::zip(stub.args(), parameters))
    addresses.push_back(addressOf(argument, type, builder));
  emitLaunch(builder, stub, parameters, Values(ShapeOperands, llvm::PoisonValue::get(builder.getInt64Ty())), addresses);
  builder.CreateRetVoid();
}

void unpack(CallInst& packed, const HostCode& code) {
  Value *kernel = packed.getArgOperand(ShapeOperands), *arguments = packed.getArgOperand(ShapeOperands + 1);
  Values shape(packed.arg_begin(), packed.arg_begin() + ShapeOperands);
  llvm::IRBuilder<> builder(&packed);
  Value* isKernel = builder.getFalse();
  for (llvm::Function* stub : kernelsAt(*kernel, code)) {
    Value* matches = builder.CreateICmpEQ(kernel, stub);
    isKernel = builder.CreateOr(isKernel, matches);
    builder.SetInsertPoint(llvm::SplitBlockAndInsertIfThen(matches, &packed, false));
    const std::vector<SourceType>& parameters = code.kernels.at(stub);
    Values addresses;
    for (unsigned i = 0; i < parameters.size(); ++i)
      addresses.push_back(
          builder.CreateLoad(builder.getPtrTy(), builder.CreateConstGEP1_32(builder.getPtrTy(), arguments, i)));
    emitLaunch(builder, *stub, parameters, shape, addresses);
    builder.SetInsertPoint(&packed);
  }
  failIf(*builder.CreateNot(isKernel), packed, "what is launched is not a kernel");
  packed.eraseFromParent();
}

/// An argument may launch a kernel of its own, so the shapes that are waiting form a stack.
void bindShapesFrom(llvm::BasicBlock& block, std::vector<CallInst*> waiting, llvm::DenseSet<llvm::BasicBlock*>& seen) {
  if (!seen.insert(&block).second) return;
  for (llvm::Instruction& instruction : block) {
    auto* call = llvm::dyn_cast<CallInst>(&instruction);
    if (!call) continue;
    if (isFailure(*call)) return;
    if (isCallOf(*call, Configure)) waiting.push_back(call);
    const llvm::Function* callee = call->getCalledFunction();
    bool isOpen = callee && kernelLaunchedBy(*callee) && llvm::isa<llvm::PoisonValue>(call->getArgOperand(0));
    if (!isOpen || waiting.empty()) continue;
    for (unsigned i = 0; i < ShapeOperands; ++i) call->setArgOperand(i, waiting.back()->getArgOperand(i));
    waiting.pop_back();
  }
  for (llvm::BasicBlock* next : llvm::successors(&block)) bindShapesFrom(*next, waiting, seen);
}

}  // namespace

void defineStubs(HostCode& code) {
  for (llvm::Function& function : *code.program.module) {
    if (code.kernels.contains(&function)) defineStub(function, code.kernels.at(&function));
    if (function.getName() == Configure) function.setCannotDuplicate();
  }
}

bool unpackLaunches(HostCode& code) {
  std::vector<CallInst*> calls;
  for (llvm::Instruction& instruction : llvm::instructions(code.program.kernel()))
    if (isCallOf(instruction, LaunchPacked)) calls.push_back(llvm::cast<CallInst>(&instruction));
  for (CallInst* packed : calls) unpack(*packed, code);
  return !calls.empty();
}

void bindShapes(HostCode& code) {
  llvm::Function& root = code.program.kernel();
  llvm::DenseSet<llvm::BasicBlock*> seen;
  bindShapesFrom(root.getEntryBlock(), {}, seen);
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(root)))
    if (isCallOf(instruction, Configure)) instruction.eraseFromParent();
}

llvm::Function* kernelLaunchedBy(const llvm::Function& callee) {
  llvm::StringRef name = callee.getName();
  return name.consume_front(LaunchPrefix) ? callee.getParent()->getFunction(name) : nullptr;
}

std::vector<llvm::Function*> kernelsAt(const llvm::Value& pointer, const HostCode& code) {
  llvm::SmallVector<const Value*> sources;
  llvm::getUnderlyingObjects(&pointer, sources);
  bool isTraced = llvm::all_of(sources, llvm::IsaPred<llvm::Constant>);
  std::vector<llvm::Function*> stubs;
  Callees callees(code.program.kernel());
  for (llvm::Function* function : callees.all())
    if (code.kernels.contains(function) && (!isTraced || llvm::is_contained(sources, function)))
      stubs.push_back(function);
  return stubs;
}

}  // namespace unweave::frontend
