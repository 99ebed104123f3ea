#pragma once

#include "ir/IR.h"

namespace unweave::autodiff::tiles {

/// Takes the additions to shared shadows out of each constant loop over a stencil's taps, and writes them out one by
/// one before it. The rest of the loop stays. Returns whether anything changed; simplify afterwards.
bool unrollTaps(ir::Function& kernel);

}  // namespace unweave::autodiff::tiles
