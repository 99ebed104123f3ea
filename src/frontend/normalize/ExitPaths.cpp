#include "frontend/normalize/ExitPaths.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>

#include "frontend/SourceLimits.h"

namespace unweave::frontend {
namespace {

using llvm::BasicBlock;
using Path = llvm::SetVector<BasicBlock*>;

bool endsThread(const llvm::Instruction& marker) {
  llvm::SmallPtrSet<const llvm::BasicBlock*, 4> seen;
  const llvm::Instruction* next = marker.getNextNode();
  while (!llvm::isa<llvm::ReturnInst>(next)) {
    if (next->mayHaveSideEffects() && !isExitMarker(*next)) return false;
    const llvm::BasicBlock* successor = next->getParent()->getSingleSuccessor();
    if (next->isTerminator() && (!successor || !seen.insert(successor).second)) return false;
    next = next->isTerminator() ? &successor->front() : next->getNextNode();
  }
  return true;
}

bool isMarked(const BasicBlock* block) { return llvm::any_of(*block, isExitMarker); }

/// Nothing that follows a marker has any effect.
void returnAtMarkers(llvm::Function& kernel) {
  for (BasicBlock& block : kernel) {
    auto marker = llvm::find_if(block, isExitMarker);
    if (marker == block.end()) continue;
    llvm::changeToUnreachable(marker->getNextNode());
    block.getTerminator()->eraseFromParent();
    llvm::ReturnInst::Create(kernel.getContext(), &block);
  }
  llvm::removeUnreachableBlocks(kernel);
}

Path pathFrom(BasicBlock& start) {
  Path path;
  path.insert(&start);
  for (size_t i = 0; i < path.size(); ++i) path.insert_range(llvm::successors(path[i]));
  return path;
}

size_t jumpsInto(const Path& path) {
  size_t jumps = 0;
  for (BasicBlock* block : path)
    jumps += llvm::count_if(llvm::predecessors(block), [&](BasicBlock* from) { return !path.contains(from); });
  return jumps;
}

void redirectToCopy(llvm::Use& jump, const Path& path) {
  BasicBlock* from = llvm::cast<llvm::Instruction>(jump.getUser())->getParent();
  llvm::ValueToValueMapTy copied;
  llvm::SmallVector<BasicBlock*> copies;
  for (BasicBlock* block : path) {
    copied[block] = copies.emplace_back(llvm::CloneBasicBlock(block, copied, "", from->getParent()));
    for (llvm::PHINode& phi : copies.back()->phis()) {
      auto isGone = [&](unsigned i) {
        BasicBlock* source = phi.getIncomingBlock(i);
        return !path.contains(source) && !(source == from && block == path.front());
      };
      phi.removeIncomingValueIf(isGone, /*DeletePHIIfEmpty=*/false);
    }
  }
  llvm::remapInstructionsInBlocks(copies, copied);
  path.front()->removePredecessor(from, /*KeepOneInputPHIs=*/true);
  jump.set(copies.front());
}

}  // namespace

void pruneExitMarkers(llvm::Function& kernel) {
  bool cooperates = llvm::any_of(llvm::instructions(kernel), isConvergent);
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(kernel)))
    if (isExitMarker(instruction) && !(cooperates && endsThread(instruction))) instruction.eraseFromParent();
}

std::unordered_set<const BasicBlock*> findExitPaths(const llvm::Function& kernel) {
  std::unordered_set<const BasicBlock*> paths;
  std::vector<const BasicBlock*> others;
  if (llvm::none_of(llvm::make_pointer_range(kernel), isMarked)) return paths;
  for (const BasicBlock& block : kernel) {
    if (llvm::any_of(block, isConvergent) || (llvm::succ_empty(&block) && !isMarked(&block)))
      others.push_back(&block);
    else
      paths.insert(&block);
  }
  while (!others.empty()) {
    const BasicBlock* block = others.back();
    others.pop_back();
    for (const BasicBlock* before : llvm::predecessors(block))
      if (!isMarked(before) && paths.erase(before)) others.push_back(before);
  }
  return paths;
}

void separateExitPaths(Program& program) {
  llvm::Function& kernel = program.kernel();
  returnAtMarkers(kernel);
  std::unordered_set<const BasicBlock*> exitPaths = findExitPaths(kernel);
  std::vector<llvm::Use*> jumps;
  for (BasicBlock& block : kernel) {
    for (llvm::Use& target : block.getTerminator()->operands())
      if (!exitPaths.contains(&block) && exitPaths.contains(llvm::dyn_cast<BasicBlock>(target)))
        jumps.push_back(&target);
  }

  size_t copied = 0;
  for (llvm::Use* jump : jumps) {
    Path path = pathFrom(*llvm::cast<BasicBlock>(*jump));
    if (jumpsInto(path) == 1) continue;
    for (const BasicBlock* block : path) copied += block->size();
    if (copied > limit::Operations) {
      ir::refuse(program.locationOf(path.front()->front()),
                 "too many jumps lead to this code, which ends in a return ahead of a barrier",
                 "set a flag at each jump, and test it once");
    }
    redirectToCopy(*jump, path);
  }
  llvm::removeUnreachableBlocks(kernel);
}

}  // namespace unweave::frontend
