#pragma once

#include "autodiff/host/ObjectOffsets.h"

namespace unweave::autodiff {

/// What a launch, a copy, a fill, an allocation or an access of the host does to the objects.
struct Action {
  Objects reads, writes;
  Objects replaces;    ///< Nothing of what these held is left.
  Objects sweepReads;  ///< What its derivative must find as it was before the action.
  bool isSwept = false;
};

/// Which objects must hold their values at each point of a backward function. An action is run again only if it writes
/// one that is needed after it.
class BufferLiveness {
 public:
  /// `actions` also has an entry, with just `isSwept`, for each operation that computes an active value on the host.
  explicit BufferLiveness(std::unordered_map<const ir::Op*, Action> actions) : actions_(std::move(actions)) {}

  /// What must be there before an operation, or a region, for running it to give the objects in `after`.
  Objects before(const ir::Op& op, Objects after) const;
  Objects before(const ir::Region& region, Objects after) const;
  /// The same for an operation that is also swept.
  Objects withSweep(const ir::Op& op, const Objects& after) const { return before(op, after) | ofSweep(op); }
  /// What its sweep starts from.
  const Objects& ofSweep(const ir::Op& op) const;

  /// These include what is nested in the operation.
  Objects writtenBy(const ir::Op& op) const;
  bool isSwept(const ir::Op& op) const;

 private:
  Objects ofSweep(const ir::Region& region) const;
  void forEachAction(const ir::Op& op, const std::function<void(const Action&)>& visit) const;

  std::unordered_map<const ir::Op*, Action> actions_;
  mutable std::unordered_map<const ir::Op*, Objects> ofSweep_;
};

}  // namespace unweave::autodiff
