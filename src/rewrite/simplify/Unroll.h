#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Unrolls the short loops of warp reductions and scans, whose shuffles then have constant lanes and need no tape.
/// Returns whether anything changed.
bool unrollShuffleLoops(ir::Function& function);

}  // namespace unweave::rewrite
