#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Packs the shared arrays of each launch into one allocation, overlapping those whose lifetimes a barrier separates.
/// Each `shared` gets its offset, and the launch's shared bytes become the total, which is out of range if any size is.
/// Run after differentiation, which adds a shadow for every active array, and before outlining.
void mergeSharedMemory(ir::Function& host);

}  // namespace unweave::transform
