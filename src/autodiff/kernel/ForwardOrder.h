// Most loops over the elements of a row only sum and scatter, and their sweeps may take the iterations in any order.
// Such a sweep goes the way that the loop went, so nobody has to count the iterations first.
#pragma once

#include "analysis/memory/PointsTo.h"
#include "ir/Clone.h"

namespace unweave::autodiff {

/// Whether the sweep of one iteration of `loop` leaves memory as the sweep of any other would find it.
bool hasIndependentAccesses(ir::Op& loop, const analysis::PointsTo& pointsTo);

/// Makes `mirror`, which counts `iteration` down, count it up from zero and end as `loop` does. The loop must have
/// independent accesses. `standIns` has what the mirror uses for the values of the loop.
void runInForwardOrder(ir::Op& loop, ir::Op& mirror, ir::Value* iteration, const ir::Cloner& standIns);

}  // namespace unweave::autodiff
