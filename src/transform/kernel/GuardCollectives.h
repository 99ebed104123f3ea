#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Has a kernel fail where lanes would meet from different branches or iterations, which they do on a GPU but cannot
/// while they run in step. Run before anything adds collectives of its own.
void guardCollectives(ir::Function& kernel);

}  // namespace unweave::transform
