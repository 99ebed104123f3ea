#pragma once

#include "autodiff/Log.h"
#include "autodiff/host/Memory.h"
#include "autodiff/host/Needs.h"

namespace unweave::autodiff {

/// Emits parts of a host program into its backward function, cut down to the actions that give the objects in
/// `wanted`. What the host read back comes from the log, so with nothing wanted a rerun only computes scalars.
class Rerun {
 public:
  Rerun(ir::Function& backward, const Places& places, const Needs& needs, const RecalledLoads& recalled)
      : values(backward), places_(places), needs_(needs), recalled_(recalled) {}

  /// What the actions write must be writable.
  void emit(const ir::Builder& at, const ir::Op& op, const Locations& locations, const Objects& wanted);
  void emit(const ir::Builder& at, const ir::Region& region, const Locations& locations, const Objects& wanted);
  /// Returns the new loop.
  ir::Op& emitLoop(const ir::Builder& at, const ir::Op& loop, const Locations& locations, const Objects& wanted);

  Place placeOf(ir::Value* pointer) const { return places_.of(pointer).in(values); }

  /// What each scalar of the program became when it was last emitted.
  ir::Cloner values;
  /// Is shown each action that a rerun passes, whether it is run or not, and may send it to other locations.
  std::function<void(const ir::Builder&, const ir::Op&, Locations&)> onAction;

 private:
  void emitIf(const ir::Builder& at, const ir::Op& branch, const Locations& locations, const Objects& wanted);
  void emitAction(const ir::Builder& at, const ir::Op& action, Locations locations, const Objects& wanted);
  void emitWithAddresses(const ir::Builder& at, const ir::Op& op, const Locations& locations);

  const Places& places_;
  const Needs& needs_;
  const RecalledLoads& recalled_;
};

/// The values of a list that are not pointers, which places stand for.
ir::Values scalarsAmong(ir::Values values);

}  // namespace unweave::autodiff
