#include "frontend/normalize/LoopPasses.h"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/CFG.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/OptimizationRemarkEmitter.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/LoopSimplify.h>
#include <llvm/Transforms/Utils/LoopUtils.h>
#include <llvm/Transforms/Utils/UnrollLoop.h>

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;

/// How far a loop may be unrolled. All that follows takes time in proportion to the code, several times over.
struct Budget {
  uint64_t trips;
  uint64_t instructions;
};
constexpr Budget Tiny{8, 400};
constexpr Budget FreesLocalArray{32, 1500};
constexpr Budget Requested{64, 2000};
/// Past this size, a kernel is not grown further.
constexpr uint64_t KernelInstructions = 10'000;

/// Whether the value is constant in each copy of the loop's body, and of the bodies of the loops in or around it.
bool followsFromCounters(llvm::Value* value, llvm::ScalarEvolution& evolution) {
  return !llvm::SCEVExprContains(evolution.getSCEV(value),
                                 [](const llvm::SCEV* part) { return part->getSCEVType() == llvm::scUnknown; });
}

bool indexesLocalArray(const llvm::Loop& loop, llvm::ScalarEvolution& evolution) {
  auto isCounted = [&](llvm::Value* index) {
    return !loop.isLoopInvariant(index) && followsFromCounters(index, evolution);
  };
  for (llvm::BasicBlock* block : loop.blocks()) {
    for (llvm::Instruction& instruction : *block) {
      auto* address = dyn_cast<llvm::GetElementPtrInst>(&instruction);
      if (!address || !llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(address))) continue;
      // A range-based `for` steps a pointer instead of an index.
      const auto* stepped = dyn_cast<llvm::PHINode>(address->getPointerOperand());
      if ((stepped && stepped->getParent() == loop.getHeader()) || llvm::any_of(address->indices(), isCounted))
        return true;
    }
  }
  return false;
}

bool shouldUnroll(const llvm::Loop& loop, uint64_t trips, uint64_t instructions, llvm::ScalarEvolution& evolution) {
  auto fits = [&](Budget budget) { return trips <= budget.trips && instructions <= budget.instructions; };
  llvm::TransformationMode pragma = llvm::hasUnrollTransformation(&loop);
  if (pragma & llvm::TM_Disable) return false;
  if (pragma == llvm::TM_ForcedByUser && fits(Requested)) return true;
  return (loop.isInnermost() && fits(Tiny)) || (fits(FreesLocalArray) && indexesLocalArray(loop, evolution));
}

}  // namespace

bool hasIrreducibleLoop(llvm::Function& function) {
  llvm::ReversePostOrderTraversal<const llvm::Function*> order(&function);
  return llvm::containsIrreducibleCFG<const llvm::BasicBlock*>(order, llvm::LoopInfo(llvm::DominatorTree(function)));
}

void unifyLatches(llvm::Function& function) {
  llvm::DominatorTree dominators(function);
  llvm::LoopInfo loops(dominators);
  for (llvm::Loop* loop : loops.getLoopsInPreorder()) {
    llvm::SmallVector<llvm::BasicBlock*> latches;
    loop->getLoopLatches(latches);
    if (latches.size() > 1) llvm::SplitBlockPredecessors(loop->getHeader(), latches, ".latch", &dominators, &loops);
  }
}

bool unrollLoops(llvm::Function& function) {
  llvm::DominatorTree dominators(function);
  llvm::LoopInfo loops(dominators);
  llvm::AssumptionCache assumptions(function);
  llvm::TargetLibraryInfoImpl libraries(function.getParent()->getTargetTriple());
  llvm::TargetLibraryInfo library(libraries);
  llvm::ScalarEvolution evolution(function, library, assumptions, dominators, loops);
  llvm::TargetTransformInfo costs(function.getDataLayout());
  llvm::OptimizationRemarkEmitter remarks(&function);
  for (llvm::Loop* loop : llvm::to_vector(loops.getTopLevelLoops()))
    llvm::simplifyLoop(loop, &dominators, &loops, &evolution, &assumptions, nullptr, false);
  for (llvm::Loop* loop : loops) llvm::formLCSSARecursively(*loop, dominators, &loops, &evolution);

  bool changed = false;
  uint64_t total = function.getInstructionCount();
  llvm::SmallVector<llvm::Loop*, 4> outerFirst = loops.getLoopsInPreorder();
  for (llvm::Loop* loop : llvm::reverse(outerFirst)) {
    llvm::BasicBlock* latch = loop->getLoopLatch();
    unsigned trips = latch && loop->isLoopExiting(latch) ? evolution.getSmallConstantTripCount(loop, latch) : 0;
    uint64_t instructions = 0;
    for (const llvm::BasicBlock* block : loop->blocks()) instructions += block->size() * trips;
    if (trips == 0 || total + instructions > KernelInstructions || !shouldUnroll(*loop, trips, instructions, evolution))
      continue;
    llvm::LoopUnrollResult result =
        llvm::UnrollLoop(loop, {.Count = trips, .Force = true}, &loops, &evolution, &dominators, &assumptions, &costs,
                         &remarks, /*PreserveLCSSA=*/true);
    changed |= result != llvm::LoopUnrollResult::Unmodified;
    total += instructions;
  }
  return changed;
}

}  // namespace unweave::frontend
