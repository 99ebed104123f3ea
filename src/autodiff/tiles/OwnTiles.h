#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Makes the accesses to shared shadows plain where one thread owns the cell between two barriers, and drops the
/// zeroing that nothing reads. The kernel must be specialised on its block shape. Run before lowerAccumulation.
void ownTiles(ir::Function& kernel);

}  // namespace unweave::autodiff
