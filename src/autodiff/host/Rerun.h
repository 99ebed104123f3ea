#pragma once

#include "autodiff/host/BufferLiveness.h"
#include "autodiff/host/ObjectMemory.h"
#include "autodiff/kernel/ReplayLog.h"

namespace unweave::autodiff {

/// Emits parts of a host program into its backward function, cut down to the actions that give the objects in
/// `wanted`. What the host read back comes from the log, so with nothing wanted a rerun only computes scalars.
class Rerun {
 public:
  Rerun(ir::Function& backward, const ObjectOffsets& offsets, const BufferLiveness& needs,
        const RecalledLoads& recalled)
      : values(backward), offsets_(offsets), needs_(needs), recalled_(recalled) {}

  /// What the actions write must be writable.
  void emit(const ir::Builder& at, const ir::Op& op, const Locations& locations, const Objects& wanted);
  void emit(const ir::Builder& at, const ir::Region& region, const Locations& locations, const Objects& wanted);
  /// Returns the new loop.
  ir::Op& emitLoop(const ir::Builder& at, const ir::Op& loop, const Locations& locations, const Objects& wanted);

  ObjectOffset placeOf(ir::Value* pointer) const { return offsets_.of(pointer).in(values); }

  /// What each scalar of the program became when it was last emitted.
  ir::Cloner values;
  /// The same for each launch that has been.
  std::unordered_map<const ir::Op*, ir::Op*> launches;
  /// Is shown each action that a rerun passes, whether it is run or not, and may send it to other locations.
  std::function<void(const ir::Builder&, const ir::Op&, Locations&)> onAction;

 private:
  void emitIf(const ir::Builder& at, const ir::Op& branch, const Locations& locations, const Objects& wanted);
  void emitWithAddresses(const ir::Builder& at, const ir::Op& op, const Locations& locations);

  const ObjectOffsets& offsets_;
  const BufferLiveness& needs_;
  const RecalledLoads& recalled_;
};

/// The values of a list that are not pointers, which places stand for.
ir::Values scalarsAmong(ir::Values values);

}  // namespace unweave::autodiff
