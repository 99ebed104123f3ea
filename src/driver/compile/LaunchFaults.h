#pragma once

#include "analysis/launch/IndexSlice.h"

namespace unweave::driver {

/// What is wrong with the launches of one kernel whatever their data. Each set of sizes is examined once. Threads may
/// share it, and the kernel must outlive it.
class LaunchFaults {
 public:
  explicit LaunchFaults(const ir::Function& kernel) : slice_(kernel) {}

  /// Throws a launch error if an access is sure to leave its array. Returns whether all are sure to stay inside.
  bool refuseOverrun(const runtime::LaunchRecord& launch) const;
  /// Throws a launch error if two threads are sure to race.
  void refuseRace(const runtime::LaunchRecord& launch) const;

 private:
  analysis::IndexSlice slice_;
  analysis::PerLaunch<bool> overruns_, races_;
  /// The accesses that a search has left undecided, and would take as long over again.
  mutable std::vector<bool> suspects_;
};

}  // namespace unweave::driver
