#pragma once

#include "analysis/memory/PointsTo.h"

namespace unweave::analysis {

/// Whether a loop does nothing but wait: it polls memory, and until another thread writes there, each iteration does
/// what the last did.
bool onlyWaits(const ir::Op& loop, const PointsTo& pointsTo);

/// Whether a thread may go round a loop until another thread does something, as in taking a lock. Such a kernel can
/// hang if its threads run in step.
bool hasSpinWait(const ir::Region& kernel);

}  // namespace unweave::analysis
