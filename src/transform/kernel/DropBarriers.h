#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Drops the barriers of a backward kernel that order no two accesses, as where its replay has lost the work between
/// them. It leaves other kernels as they were written.
void dropNeedlessBarriers(ir::Function& kernel);

}  // namespace unweave::transform
