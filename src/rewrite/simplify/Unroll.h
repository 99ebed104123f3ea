#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Replaces a loop that runs exactly so many times by copies of its body.
void unroll(ir::Op& loop, unsigned trips);

/// Unrolls the short loops of warp reductions and scans, whose shuffles then have constant lanes and need no tape.
/// Returns whether anything changed.
bool unrollShuffleLoops(ir::Function& function);

}  // namespace unweave::rewrite
