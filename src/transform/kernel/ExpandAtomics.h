#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Writes the atomics that no backend has as compare-and-swap loops: minima, maxima and products of floats, and
/// whatever is done to a half. A backend that `addsHalves` keeps those additions.
void expandAtomics(ir::Function& function, bool addsHalves);

}  // namespace unweave::transform
