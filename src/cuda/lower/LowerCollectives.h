#pragma once

#include "ir/IR.h"

namespace unweave::cuda {

/// Makes a kernel mean the same on a GPU, whose warps do not run in step. Afterwards the mask of each collective names
/// only lanes that reach it or that do not exist, and there is no `active_mask`, `in_step_max` or transposed shuffle.
/// Simplify afterwards.
void lowerCollectives(ir::Function& kernel);

}  // namespace unweave::cuda
