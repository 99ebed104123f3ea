#pragma once

#include "ir/IR.h"

namespace unweave::transform::grid {

/// Rewrites a kernel as one evaluated loop without grid barriers. Each iteration takes every thread from one of the
/// barriers to the next. The kernel must have no evaluated loop of its own.
void makeResumable(ir::Op& launch);

}  // namespace unweave::transform::grid
