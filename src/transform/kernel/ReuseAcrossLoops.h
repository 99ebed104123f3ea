#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Where threads pass over their row several times, keeps what a maths function gave in one pass for the later passes.
/// It adds local arrays, which are cheap only on a CPU. Run it on a simplified kernel.
void reuseAcrossLoops(ir::Function& kernel);

}  // namespace unweave::transform
