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

 private:
  void findShadowed();
  void findCotangentsInPlace();
};

/// The operations of the host, without those in kernels.
std::vector<ir::Op*> hostOps(const ir::Function& function);

}  // namespace unweave::autodiff
