#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Both modes give halves a shadow of halves. This moves the shadows in which derivatives build up to memory of floats,
/// so that they are rounded once, on their way back to the caller. Run it on a whole derivative.
void widenShadows(ir::Function& derivative);

}  // namespace unweave::autodiff
