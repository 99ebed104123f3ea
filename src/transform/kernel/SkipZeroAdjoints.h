#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Moves the work on an adjoint into the one arm of a branch that gives it a value other than zero. Run while the
/// products are still `zmul`, and after exclusive additions have become stores.
void skipZeroAdjoints(ir::Function& kernel);

}  // namespace unweave::transform
