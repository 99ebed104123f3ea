#pragma once

#include "autodiff/Shadows.h"
#include "autodiff/kernel/Replay.h"
#include "autodiff/kernel/SweepRecord.h"
#include "rewrite/guards/Ownership.h"

namespace unweave::autodiff {

/// What the sweep of a kernel is made from.
struct SweepContext {
  const analysis::PointsTo& pointsTo;
  const Activity& activity;
  const Shadows& shadows;
  Replay& replay;
  SweepRecord& record;
  /// Of the forward kernel, without what computes its shadow pointers.
  std::unordered_set<const ir::Op*> primalOps;
  /// By buffer. Where `isTouchedOnce` is true, the shadow is only read.
  std::unordered_map<const ir::Value*, rewrite::Ownership> ownership;
  /// For an output whose shadow must not change: zeros in its layout, where a store marks the adjoint as taken.
  std::unordered_map<const ir::Value*, ir::Value*> marks;
  /// The stores whose values are loaded again, instead of being recomputed or taped.
  std::vector<ir::Op*> readBack;
};

/// The adjoints of some values, in a fixed order.
using AdjointList = std::vector<std::pair<ir::Value*, ir::Value*>>;

/// Appends the reverse sweep to a kernel. Returns the adjoints of the active scalars that it takes from the host.
AdjointList appendSweep(const ir::Region& kernel, const SweepContext& context);

}  // namespace unweave::autodiff
