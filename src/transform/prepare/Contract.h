#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Fuses the products and sums that allow it, as nvcc does, and forbids the rest to fuse later. Run it before
/// differentiating, so that a replay rounds as the forward run did, and again for the derivative's own arithmetic.
void contractMultiplyAdds(ir::Function& function);

}  // namespace unweave::transform
