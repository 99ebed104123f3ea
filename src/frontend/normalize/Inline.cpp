#include "frontend/normalize/Inline.h"

#include <fmt/core.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "frontend/SourceLimits.h"
#include "frontend/normalize/Callees.h"

namespace unweave::frontend {
namespace {

using llvm::CallBase;
using llvm::dyn_cast;
using llvm::Function;

/// On a call that is counted in the size of its function.
constexpr const char* Measured = "unweave.measured";

/// A function that is passed its own address is revealed as its own callee in every round.
constexpr unsigned MaxRounds = 64;

bool hasCalleeWithBody(const CallBase& call) {
  return call.getCalledFunction() && !call.getCalledFunction()->isDeclaration();
}

bool isIndirect(const CallBase& call) { return !call.getCalledFunction() && !call.isInlineAsm(); }

std::vector<CallBase*> callsIn(Function& function, bool (*wanted)(const CallBase&)) {
  std::vector<CallBase*> calls;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (auto* call = dyn_cast<CallBase>(&instruction); call && wanted(*call)) calls.push_back(call);
  return calls;
}

void promoteVariables(Function& function) {
  std::vector<llvm::AllocaInst*> slots;
  for (llvm::Instruction& instruction : function.getEntryBlock())
    if (auto* slot = dyn_cast<llvm::AllocaInst>(&instruction); slot && llvm::isAllocaPromotable(slot))
      slots.push_back(slot);
  llvm::DominatorTree dominators(function);
  if (!slots.empty()) llvm::PromoteMemToReg(slots, dominators);
}

/// Whether the call was inlined from `function`.
bool isInside(const CallBase& call, const Function& function) {
  for (const llvm::DILocation* frame = call.getDebugLoc(); frame; frame = frame->getInlinedAt())
    if (frame->getScope()->getSubprogram() == function.getSubprogram()) return true;
  return false;
}

void expandToChain(CallBase& call, const std::vector<Function*>& callees) {
  llvm::BasicBlock* head = call.getParent();
  llvm::BasicBlock* join = head->splitBasicBlock(&call);
  head->getTerminator()->eraseFromParent();
  auto newBlock = [&] { return llvm::BasicBlock::Create(call.getContext(), "", head->getParent(), join); };
  llvm::PHINode* result =
      call.use_empty() ? nullptr : llvm::PHINode::Create(call.getType(), 0, call.getName(), join->begin());

  llvm::IRBuilder<> builder(head);
  builder.SetCurrentDebugLocation(call.getDebugLoc());
  auto finish = [&](llvm::Value* value) {
    if (result) result->addIncoming(value, builder.GetInsertBlock());
    builder.CreateBr(join);
  };
  for (Function* callee : callees) {
    llvm::BasicBlock *match = newBlock(), *rest = newBlock();
    builder.CreateCondBr(builder.CreateICmpEQ(call.getCalledOperand(), callee), match, rest);
    builder.SetInsertPoint(match);
    CallBase* direct = builder.Insert(llvm::cast<CallBase>(call.clone()));
    direct->setCalledFunction(callee);
    finish(direct);
    builder.SetInsertPoint(rest);
  }
  // The suffix keeps it apart from the headers' __uw_fail, which has another type.
  builder.CreateCall(call.getModule()->getOrInsertFunction("__uw_fail_ptr", builder.getVoidTy(), builder.getPtrTy()),
                     builder.CreateGlobalString("call through a pointer that holds no function of this type"));
  finish(result ? llvm::UndefValue::get(call.getType()) : nullptr);
  if (result) call.replaceAllUsesWith(result);
  call.eraseFromParent();
}

}  // namespace

size_t Inliner::measure(const CallBase& call) {
  Function& callee = *call.getCalledFunction();
  auto [entry, isNew] = sizes_.try_emplace(&callee, 0);
  if (!isNew && entry->second == 0) refuseRecursion(call, callee);
  if (!isNew) return entry->second;

  llvm::removeUnreachableBlocks(callee);
  markVirtualCalls(callee);
  promoteVariables(callee);
  size_t size = callee.getInstructionCount();
  for (CallBase* inner : callsIn(callee, hasCalleeWithBody)) {
    inner->setMetadata(Measured, llvm::MDNode::get(callee.getContext(), {}));
    size += measure(*inner);
    refuseIfTooLarge(size, *inner);
  }
  return entry->second = size;
}

void Inliner::refuseIfTooLarge(size_t instructions, const CallBase& call) const {
  if (instructions <= limit::InlinedInstructions) return;
  ir::refuse(program_.locationOf(call),
             fmt::format("with '{}' inlined, the kernel has more than {} instructions",
                         readableName(*call.getCalledFunction()), limit::InlinedInstructions),
             "every call is inlined, so call large functions from a loop rather than from many places");
}

void Inliner::refuseRecursion(const CallBase& call, const Function& callee) const {
  ir::refuse(program_.locationOf(call),
             fmt::format("recursion is not supported: this {} '{}' from inside itself",
                         isIndirect(call) ? "may call" : "calls", readableName(callee)),
             "write it as a loop, with a local array for a stack if it needs one");
}

void Inliner::inlineDirectCalls() {
  std::vector<CallBase*> calls = callsIn(program_.kernel(), hasCalleeWithBody);
  if (++rounds_ > MaxRounds) refuseRecursion(*calls.front(), *calls.front()->getCalledFunction());
  size_t size = program_.kernel().getInstructionCount();
  for (const CallBase* call : calls) refuseIfTooLarge(size += measure(*call), *call);

  // From the last call to the first, so that splitting a block moves little.
  while (!calls.empty()) {
    CallBase& call = *calls.back();
    calls.pop_back();
    const Function& callee = *call.getCalledFunction();
    std::string name = sourceName(call);
    llvm::WeakTrackingVH result = &call;
    llvm::InlineFunctionInfo inlined;
    llvm::InlineResult outcome = llvm::InlineFunction(call, inlined, false, nullptr, /*InsertLifetime=*/false);
    if (!outcome.isSuccess()) {
      ir::refuse(program_.locationOf(call),
                 fmt::format("'{}' cannot be inlined: {}", readableName(callee), outcome.getFailureReason()),
                 "simplify that function");
    }
    if (result) setSourceName(*result, name);
    // A call that a constant argument has made direct is not measured yet, and waits for the next round.
    for (CallBase* inner : inlined.InlinedCallSites)
      if (inner->getMetadata(Measured)) calls.push_back(inner);
  }
}

bool Inliner::resolveIndirectCalls() {
  Function& kernel = program_.kernel();
  if (!callsIn(kernel, hasCalleeWithBody).empty()) return true;
  std::vector<CallBase*> calls = callsIn(kernel, isIndirect);
  if (calls.empty()) return false;
  Callees callees(kernel);
  for (CallBase* call : calls) {
    std::vector<Function*> candidates = callees.of(*call);
    if (candidates.empty()) {
      ir::refuse(program_.locationOf(*call),
                 "this call goes through a pointer, but the kernel reaches no function that it could hold",
                 "take the function's address, or construct the object, in this kernel");
    }
    for (const Function* callee : candidates)
      if (isInside(*call, *callee)) refuseRecursion(*call, *callee);
    expandToChain(*call, candidates);
  }
  return !callsIn(kernel, hasCalleeWithBody).empty();
}

}  // namespace unweave::frontend
