#pragma once

#include <set>

#include "analysis/memory/PointsTo.h"

namespace unweave::autodiff {

/// What in a function depends on the order in which its threads happen to run.
class Nondeterminism {
 public:
  Nondeterminism(const ir::Function& function, const analysis::PointsTo& pointsTo);

  /// Whether an access may touch memory that threads hand to one another under a lock or a counter.
  bool isContended(const ir::Op& access) const;
  /// Whether another run could give the operation another result. That goes for whatever the host reads back, since
  /// atomic sums round differently each time.
  bool hasUnrepeatableResult(const ir::Op& op) const;
  /// Whether what a write leaves in memory depends on which thread came last, or first.
  bool hasUnrepeatableEffect(const ir::Op& write) const;

 private:
  void findContended(const ir::Region& kernel);

  const analysis::PointsTo& pointsTo_;
  std::set<std::pair<const ir::Op*, const ir::Value*>> contended_;  ///< A launch and an object.
  std::set<const ir::Value*> written_;
};

}  // namespace unweave::autodiff
