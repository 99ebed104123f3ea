// A thread that returns counts as having arrived at the barriers that the others go on to, so what it does on its way
// out has to come before those. An exit path is that way out: the blocks from which a thread can only go on to an exit
// marker, passing nothing convergent.
#pragma once

#include <unordered_set>

#include "frontend/normalize/LlvmProgram.h"

namespace llvm {
class BasicBlock;
}

namespace unweave::frontend {

/// Every early `return` starts out marked. Keeps the markers that end the thread, in a kernel whose threads wait for
/// each other. Run once all is inlined.
void pruneExitMarkers(llvm::Function& kernel);

std::unordered_set<const llvm::BasicBlock*> findExitPaths(const llvm::Function& kernel);

/// Gives each jump onto an exit path a copy of its own, so that the path can be placed right at the jump.
void separateExitPaths(Program& program);

}  // namespace unweave::frontend
