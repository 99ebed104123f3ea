// Which of a kernel's writes may move to other threads, and to an earlier launch.
#pragma once

#include "analysis/memory/PointsTo.h"
#include "autodiff/stencil/EmitInterior.h"

namespace unweave::autodiff::stencil {

/// The outcomes of the host's tests that a gather relies on.
using Assumptions = std::vector<std::pair<ir::Value*, bool>>;

/// What a kernel does to its buffers.
struct Survey {
  ir::Values scattered;  ///< Never read, and under the assumptions only added to, from several places.
  ir::Values read;
  Assumptions assumptions;
};

/// Nothing is scattered unless the threads are independent, and do nothing but touch distinct buffers.
Survey surveyOf(const ir::Region& kernel, const analysis::PointsTo& pointsTo);

/// The additions of gradients to a buffer.
std::vector<ir::Op*> additionsTo(const ir::Value* buffer, const ir::Region& region, const analysis::PointsTo& pointsTo);

/// Hands over every write of the interior that can move, and leaves the stencil empty if none goes to a neighbour.
/// Returns the buffers that are gathered.
ir::Values planHandovers(Stencil& stencil, const Survey& survey, const analysis::PointsTo& pointsTo);

}  // namespace unweave::autodiff::stencil
