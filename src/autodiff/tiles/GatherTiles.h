#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Turns the stencils that scatter into shared shadows into gathers, where that is cheaper and the shared memory is
/// there. The kernel must be specialised on its block shape, and simplified. Returns whether it made any. Then the
/// shared arrays of constant size stand apart, as analysis/block/SharedBytes.h says, and sums are left to contract.
bool gatherTiles(ir::Function& kernel, bool isForCpu);

}  // namespace unweave::autodiff
