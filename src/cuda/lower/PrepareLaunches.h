// Passes on the host function of a source file, which must serve launches that nobody has seen yet.
#pragma once

#include "ir/IR.h"

namespace unweave::cuda {

/// Makes the block's shape a constant, in the launch and in its kernel.
void fixBlockShape(ir::Function& entry, const std::array<unsigned, 3>& block);

/// A `specialize` that can hold only for one block or one thread along x becomes false: it is not worth a second copy
/// of the kernel. `takesShape` is true of a kernel entry. Simplify afterwards.
void foldLaunchTests(ir::Function& host, bool takesShape);

/// Undoes narrowIndices where a kernel has no 64-bit division and no 64-bit arithmetic in a loop: a second copy of its
/// text would save a few instructions. Simplify afterwards.
void dropNeedlessNarrowing(ir::Function& host);

/// The branches that send a launch here when the test for a faster version of it fails, innermost first.
std::vector<const ir::Op*> failedTestsOf(const ir::Op& launch);

/// Leaves each launch one `specialize` at most, which is true if all that it had are: a kernel is compiled twice, and
/// takes the others as arguments. A launch that runs where the test for a faster version fails takes them all so.
void mergeSpecializations(ir::Function& host);

/// Undoes mergeSharedMemory where it saved little, so that the arrays can be declared as the source has them.
void separateSharedArrays(ir::Function& host);

/// The derivative parameter of each scalar becomes a pointer to that scalar's type.
void passDerivativesByAddress(ir::Function& host);

}  // namespace unweave::cuda
