#pragma once

#include "cpu/plan/LanePatterns.h"

namespace unweave::cpu {

/// Finds scattered accesses that lie a uniform distance from an earlier one, as the corners of a cell do, and computes
/// their addresses from its address. They then share one offset for each lane. The patterns must be found again.
void anchorNeighbours(ir::Function& kernel, const Addressing& addressing, const LanePatterns& patterns);

}  // namespace unweave::cpu
