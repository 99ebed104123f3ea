#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Turns every zero-wins product into a plain one. Where that could have changed a result, the kernel runs a `fail`
/// with the flag `gradient`, and the caller must discard all that it wrote.
void speculateZeroWins(ir::Function& kernel);

}  // namespace unweave::transform
