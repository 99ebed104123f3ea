#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Makes one store of two that fill the same cell of shared memory on opposite conditions. Run before differentiation.
/// Returns whether it joined any.
bool joinStores(ir::Function& entry);

}  // namespace unweave::autodiff
