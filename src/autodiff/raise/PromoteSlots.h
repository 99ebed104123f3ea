#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Where a thread sets a float of shared memory and then updates it in a loop, has the loop carry it instead. The
/// section that follows then starts from a value, and not from whatever the loop may have left.
void promoteSharedSlots(ir::Function& entry);

}  // namespace unweave::autodiff
