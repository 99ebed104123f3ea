#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Computes the 64-bit indices and loop counters of each kernel in 32 bits, where they are known to fit. If that
/// depends on the arguments, the launch becomes `if (test) { narrow launch } else { launch as it was }`. The test
/// is the only `specialize` with a text. Run it on simplified IR, after differentiation and every pass that reasons
/// about a launch, and simplify afterwards.
void narrowIndices(ir::Function& host);

/// 64 if the kernel indexes any array with a 64-bit variable, and otherwise 32.
unsigned indexBits(const ir::Region& kernel);

}  // namespace unweave::transform
