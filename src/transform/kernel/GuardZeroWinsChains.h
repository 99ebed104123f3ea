#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Computes chains of zero-wins products with plain multiply-adds, and again as they were only if that gave a NaN. It
/// doubles their code, so run it last, on a kernel that no person is to read.
void guardZeroWinsChains(ir::Function& kernel);

}  // namespace unweave::transform
