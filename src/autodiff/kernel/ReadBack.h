// A recurrence that stores each of its states has written its own tape.
#pragma once

#include "analysis/memory/PointsTo.h"

namespace unweave::autodiff {

/// The stores that put the next state of a loop into a buffer that the kernel does nothing else with but store to.
std::vector<ir::Op*> storesOfStates(const ir::Op& launch, const analysis::PointsTo& pointsTo);

/// Has the loop load its state, before and after each iteration, from where one of those stores left it. The buffer
/// must hold its final contents, and no element of it may have been stored twice. Returns the loads.
std::vector<const ir::Op*> readBack(ir::Op& store);

}  // namespace unweave::autodiff
