// The shuffles and the accesses to shared memory that one reduction or scan becomes.
#pragma once

#include "ir/Builder.h"

namespace unweave::transform {

/// Emits the rest, and gives the result.
using SecondHalf = std::function<ir::Value*(const ir::Builder&)>;

/// Whether a barrier must stand between the two halves.
bool needsBarrier(const ir::Op& op);

/// Emits it before the operation. One with the flag `share` must have its extremum as a fourth operand.
SecondHalf emitFirstHalf(ir::Op& op);

}  // namespace unweave::transform
