#pragma once

#include "analysis/memory/PointsTo.h"

namespace unweave::autodiff {

/// Where the pointers of a launch lead. Unlike PointsTo, it tells apart the parts that a kernel carves from one shared
/// array, as with `sums = maxima + blockDim.x`.
class Addresses {
 public:
  explicit Addresses(const ir::Op& launch);

  const analysis::PointsToSet& of(const ir::Value* pointer) const { return pointsTo_.of(pointer); }
  /// Two accesses to one part always may.
  bool mayOverlap(const ir::Op& a, const ir::Op& b) const;

 private:
  void findParts(const ir::Op& launch, const std::vector<ir::Op*>& accesses);

  analysis::PointsTo pointsTo_;
  /// For an access to a shared array, some access to the same part.
  std::unordered_map<const ir::Op*, const ir::Op*> parts_;
};

}  // namespace unweave::autodiff
