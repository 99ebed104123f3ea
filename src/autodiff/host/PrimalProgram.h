#pragma once

#include "autodiff/Activity.h"
#include "autodiff/host/ObjectOffsets.h"
#include "autodiff/kernel/ReplayLog.h"

namespace unweave::autodiff {

/// A host program as its backward function is made from it: what was logged is recalled, and its pointers have places.
struct PrimalProgram {
  PrimalProgram(const ir::Function& entry, const Request& request, bool hasLog);

  /// The objects that the accesses of a launch, or another operation itself, read or write.
  Objects readBy(const ir::Op& op) const;
  Objects writtenBy(const ir::Op& op) const;
  ir::Layout activeLayout(const Objects& objects) const;

  const Request& request;
  std::unique_ptr<ir::Function> function;
  /// Writes whose outcome depends on which thread came last, so that they cannot be run again.
  std::set<const ir::Op*> unrepeatableWrites;
  RecalledLoads recalled;
  analysis::PointsTo pointsTo;
  Activity activity;
  ObjectOffsets offsets;

  Objects written;
  /// Those that hold active floats, and all that share a pointer with one.
  Objects shadowed;
  /// Outputs whose shadow is the cotangent itself, which the sweep may only read.
  Objects cotangentsInPlace;
  /// Shadows that are not zeroed at the start of the sweep, since a launch may be able to store to them instead. That
  /// is left to the sweep of the launch or the branch that has one of the regions in `zeroedBy`.
  Objects zeroedLate;
  std::map<const ir::Region*, Objects> zeroedBy;

 private:
  void findShadowed();
  void findCotangentsInPlace();
  void findZeroedLate();
  bool leaveZeroingToLastReader(const ir::Region& region, unsigned object);
};

/// The operations of the host, without those in kernels.
std::vector<ir::Op*> hostOps(const ir::Function& function);

}  // namespace unweave::autodiff
