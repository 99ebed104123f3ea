#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Turns the reductions and scans of a host function's launches into shuffles, shared memory and barriers. Run after
/// the last differentiation, as it drops surrogates, and before mergeSharedMemory.
void lowerGroups(ir::Function& host);

}  // namespace unweave::transform
