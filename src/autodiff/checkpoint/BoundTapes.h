#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Rewrites a backward function into one without tapes, which needs fixed storage for each thread and is right for any
/// trip count: a longer loop recomputes more. Each loop keeps at most `checkpoints` states or, if that is zero, as many
/// as their size allows. A launch may gain scratch buffers, and a second version that the host chooses. Run it on just
/// what autodiff::reverseMode returns, and simplify afterwards. Throws a compile error for a loop that cannot run
/// again.
void boundTapes(ir::Function& host, unsigned checkpoints);

}  // namespace unweave::autodiff
