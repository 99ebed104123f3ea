#pragma once

#include "analysis/index/IndexExpr.h"
#include "cpu/plan/LanePatterns.h"

namespace unweave::cpu {

/// Finds scattered accesses that lie a uniform distance from an earlier one, as the corners of a cell do, and computes
/// their addresses from its address. They then share one offset for each lane. The patterns must be found again.
void anchorNeighbours(ir::Function& kernel, const Addressing& addressing, const LanePatterns& patterns);

/// The terms of a polynomial that are the same in all lanes.
analysis::IndexExpr uniformPartOf(const analysis::IndexExpr& expr, const analysis::Indices& indices,
                                  const LanePatterns& patterns);

}  // namespace unweave::cpu
