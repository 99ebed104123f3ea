#include "frontend/host/Failures.h"

#include <fmt/core.h>
#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Analysis/DomTreeUpdater.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>

namespace unweave::frontend {
namespace {

using llvm::BasicBlock;
using llvm::CallBase;
using llvm::dyn_cast;

void emitFailure(llvm::Instruction& before, const std::string& cause) {
  llvm::IRBuilder<> builder(&before);
  builder.CreateCall(before.getModule()->getOrInsertFunction("__uw_fail", builder.getVoidTy(), builder.getPtrTy()),
                     builder.CreateGlobalString(cause));
}

bool isLiteral(const llvm::Value* pointer, llvm::StringRef& text) {
  const auto* global = dyn_cast<llvm::GlobalVariable>(pointer);
  return global && global->hasPrivateLinkage() && llvm::getConstantStringInfo(pointer, text);
}

bool isKnown(const CallBase& call) {
  const llvm::Function* callee = call.getCalledFunction();
  if (!callee || callee->getIntrinsicID() == llvm::Intrinsic::trap) return false;
  if (callee->getName() == "printf") {
    llvm::StringRef text;
    return llvm::all_of(call.args(), [&](const llvm::Value* argument) {
      return !argument->getType()->isPointerTy() || isLiteral(argument, text);
    });
  }
  return !callee->isDeclaration() || callee->isIntrinsic() || builtinFor(*callee) ||
         callee->getName().starts_with("__uw_") || callee->getName().starts_with("unweave.");
}

/// The calls from `first` on, along one way that has an end.
std::vector<const CallBase*> callsFrom(const CallBase& first) {
  std::vector<const CallBase*> calls;
  auto way = llvm::df_begin(first.getParent()), end = llvm::df_end(first.getParent());
  while (way != end && !llvm::succ_empty(*way)) ++way;
  for (unsigned i = 0; way != end && i < way.getPathLength(); ++i) {
    for (const llvm::Instruction& instruction : *way.getPath(i))
      if (llvm::isa<CallBase>(instruction) && (i != 0 || !instruction.comesBefore(&first)))
        calls.push_back(llvm::cast<CallBase>(&instruction));
  }
  return calls;
}

std::string causeOf(const CallBase& last, const std::vector<const CallBase*>& calls) {
  llvm::SetVector<llvm::StringRef> literals;
  for (const CallBase* call : calls) {
    for (const llvm::Value* argument : call->args())
      if (llvm::StringRef text; isLiteral(argument, text) && !text.trim().empty()) literals.insert(text.trim());
  }
  std::string name = last.getCalledFunction() ? readableName(*last.getCalledFunction()) : "a function";
  llvm::StringRef condition;
  if (name == "__assert_fail" && isLiteral(last.getArgOperand(0), condition))
    return "assertion failed: " + condition.str();
  bool throws = llvm::StringRef(name).contains("throw");
  return fmt::format("{}{}{}", throws ? "an exception was thrown" : name + "() was called",
                     literals.empty() ? "" : ": ", llvm::join(literals, " "));
}

/// Those from which the function may return, or run for ever.
llvm::DenseSet<const BasicBlock*> hopefulBlocks(const llvm::Function& function) {
  llvm::df_iterator_default_set<const BasicBlock*> returning, failing;
  for (const BasicBlock& block : function) {
    if (!llvm::succ_empty(&block)) continue;
    bool returns = llvm::isa<llvm::ReturnInst>(block.getTerminator());
    for ([[maybe_unused]] const BasicBlock* reached :
         llvm::inverse_depth_first_ext(&block, returns ? returning : failing)) {
    }
  }
  llvm::DenseSet<const BasicBlock*> hopeful;
  for (const BasicBlock& block : function)
    if (returning.contains(&block) || !failing.contains(&block)) hopeful.insert(&block);
  return hopeful;
}

/// The other place to which a block may branch, or null.
BasicBlock* alternativeTo(const BasicBlock& target, const BasicBlock& from) {
  const auto* branch = dyn_cast<llvm::BranchInst>(from.getTerminator());
  if (!branch || branch->isUnconditional()) return nullptr;
  BasicBlock* other = branch->getSuccessor(branch->getSuccessor(0) == &target);
  return other == &target ? nullptr : other;
}

}  // namespace

bool failInsteadOfUnknownCalls(llvm::Function& function) {
  llvm::DenseSet<const BasicBlock*> hopeful = hopefulBlocks(function);
  std::vector<std::pair<CallBase*, std::string>> cuts;
  for (BasicBlock& block : function) {
    auto unknown = llvm::find_if(block, [](const llvm::Instruction& instruction) {
      return llvm::isa<CallBase>(instruction) && !isKnown(llvm::cast<CallBase>(instruction));
    });
    if (hopeful.contains(&block) || unknown == block.end()) continue;
    auto& first = llvm::cast<CallBase>(*unknown);
    std::vector<const CallBase*> calls = callsFrom(first);
    cuts.emplace_back(&first, causeOf(*calls.back(), calls));
  }
  for (const auto& [call, cause] : cuts) {
    emitFailure(*call, cause);
    llvm::changeToUnreachable(call);
  }
  llvm::removeUnreachableBlocks(function);
  return !cuts.empty();
}

void rejoinFailures(llvm::Function& function) {
  llvm::DomTreeUpdater noTrees(llvm::DomTreeUpdater::UpdateStrategy::Eager);
  for (BasicBlock* failure : llvm::to_vector(llvm::make_pointer_range(function))) {
    if (!llvm::isa<llvm::UnreachableInst>(failure->getTerminator()) || llvm::none_of(*failure, isFailure)) continue;
    for (BasicBlock* from : llvm::to_vector(llvm::predecessors(failure))) {
      BasicBlock* other = alternativeTo(*failure, *from);
      if (!other) continue;
      llvm::ValueToValueMapTy copied;
      BasicBlock* copy = failure;
      if (!failure->getSinglePredecessor()) {
        copy = llvm::DuplicateInstructionsInSplitBetween(failure, from, failure->getTerminator(), copied, noTrees);
        failure->removePredecessor(copy, /*KeepOneInputPHIs=*/true);
      }
      llvm::ReplaceInstWithInst(copy->getTerminator(), llvm::BranchInst::Create(other));
      for (llvm::PHINode& phi : other->phis()) phi.addIncoming(phi.getIncomingValueForBlock(from), copy);
    }
  }
}

void failIf(llvm::Value& condition, llvm::Instruction& before, const std::string& cause) {
  emitFailure(*llvm::SplitBlockAndInsertIfThen(&condition, &before, /*Unreachable=*/false), cause);
}

bool isFailure(const llvm::Instruction& instruction) {
  std::optional<Builtin> builtin = builtinCalledBy(instruction);
  return builtin && builtin->opcode == ir::Opcode::Fail;
}

}  // namespace unweave::frontend
