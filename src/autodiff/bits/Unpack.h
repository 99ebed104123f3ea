#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Gives floats that travel in integers a way for their derivatives: beside the integers, the same floats are loaded,
/// chosen and shuffled as floats. Every value stays as it is. What cannot be followed is left for Activity to refuse.
void unpackFloats(ir::Function& function);

/// The same, but those floats then take the place of the ones that were made from bits, so that they can be promoted.
void bypassFloatBits(ir::Function& function);

}  // namespace unweave::autodiff
