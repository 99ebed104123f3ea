#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Indexes shared tiles so that neighbouring threads are seen to touch neighbouring cells, which the CPU moves as one
/// vector. The kernel must be specialised on its block shape.
void flattenTiles(ir::Function& kernel);

}  // namespace unweave::transform
