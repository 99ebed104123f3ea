#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Replaces each compare-and-swap loop that adds to a float, multiplies it, or takes a maximum or a minimum, by the one
/// atomic operation. A loop whose old value is used is left. The function must be simplified.
void recognizeSwapLoops(ir::Function& function);

}  // namespace unweave::autodiff
