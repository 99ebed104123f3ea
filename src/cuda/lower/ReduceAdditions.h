#pragma once

#include "ir/IR.h"

namespace unweave::cuda {

/// Where many threads add floats to one address, sums them over the warp first, and over the block if possible. Each
/// such addition says in its `text` how it is done. The block's sums are `shared` arrays without an offset, of a few
/// hundred bytes at most. Run it after lowerAccumulation and before lowerCollectives.
void reduceAdditions(ir::Function& kernel);

}  // namespace unweave::cuda
