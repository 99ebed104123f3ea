#pragma once

#include "analysis/memory/PointsTo.h"

namespace unweave::analysis {

/// Whether two pointers of the host, as one launch sees them, are sure to lead to different buffers. Unlike PointsTo,
/// it knows that pointers that a loop swaps stay apart.
bool areDistinct(const ir::Value* a, const ir::Value* b, const PointsTo& pointsTo);

/// Whether two pointers may lead to one object, or to parameters that may be one buffer.
bool mayShareObject(const PointsToSet& a, const PointsToSet& b);

}  // namespace unweave::analysis
