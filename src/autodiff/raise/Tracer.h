#pragma once

#include "analysis/control/Uniformity.h"
#include "analysis/memory/PointsTo.h"
#include "autodiff/raise/Trace.h"

namespace unweave::autodiff::raising {

using BlockShape = std::array<unsigned, 3>;

/// Nothing if that takes too long.
std::optional<Trace> traceBlock(ir::Op& launch, const BlockShape& block, const analysis::PointsTo& pointsTo,
                                const analysis::Uniformity& uniformity);

/// Whether it is a shuffle, or an access that may reach shared memory.
bool communicates(const ir::Op& op, const analysis::PointsTo& pointsTo);

}  // namespace unweave::autodiff::raising
