// Gradients that are stored instead of added, into buffers whose sizes are not known.
#pragma once

#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

/// Whether the kernel does nothing with the buffer but load floats from it, and which elements those are does not
/// depend on the contents of any memory.
bool hasFixedReads(const ir::Op& launch, const ir::Value* buffer, const analysis::PointsTo& pointsTo);

/// Puts a launch at `at` that stores zero to the gradient of each element that `launch` loads. Each pair is a buffer
/// with fixed reads and its gradient.
void emitClearing(const ir::Builder& at, const ir::Op& launch,
                  const std::vector<std::pair<ir::Value*, ir::Value*>>& gradients);

}  // namespace unweave::autodiff
