#pragma once

#include "analysis/memory/PointsTo.h"

namespace unweave::analysis {

/// Whether a loop does nothing but wait: it polls memory, and until another thread writes there, each iteration does
/// what the last did.
bool onlyWaits(const ir::Op& loop, const PointsTo& pointsTo);

}  // namespace unweave::analysis
