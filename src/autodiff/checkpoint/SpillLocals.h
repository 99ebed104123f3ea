#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Moves the largest local arrays of each launch to global scratch memory, until the rest take at most 64 KiB. A GPU
/// gives a thread 512 KiB at most, and reserves its frame for every thread that it could hold, however few are
/// launched. Run it after the shadows and checkpoints of those arrays have their final sizes.
void spillLocalArrays(ir::Function& host);

}  // namespace unweave::autodiff
