#pragma once

#include "autodiff/checkpoint/IterationCopy.h"
#include "autodiff/checkpoint/UndoLog.h"

namespace unweave::autodiff::checkpoint {

/// Decides at which level of its undo log each write of a launch is noted, and where the sweep rolls that back.
class UndoLogLevels {
 public:
  struct Level {
    Rerun::Memory memory;
    ir::Value* number;
  };
  using Levels = std::vector<Level>;

  /// `writes` are those of the replay.
  UndoLogLevels(Storage& storage, const analysis::PointsTo& pointsTo, const std::vector<ir::Op*>& writes)
      : storage_(storage), pointsTo_(pointsTo), writes_(writes) {}

  /// Gives a loop a level for each of its checkpoints, in the undo log of everything that it changes.
  void reserve(const TapedLoop& taped, unsigned slots);
  Levels levelsAt(const ir::Builder& at, const TapedLoop& taped, ir::Value* slot);
  /// Ends each iteration of the mirror by going back from the checkpoint in slot `top` to the start of `nextTop`.
  void rollBack(const TapedLoop& taped, ir::Value* top, ir::Value* nextTop);

  /// Notes the writes in one run of `unit`, which is the kernel or the body of a loop. They go to `levels` until one of
  /// `loops` needs the memory, and from there on to levels that are rolled back before that loop's mirror.
  void noteWrites(const ir::Region& unit, const IterationCopy& run, const Levels& levels,
                  const std::vector<const TapedLoop*>& loops = {});
  /// Call it last, with the loads of the replay that are run again.
  void markReads(const std::vector<ir::Op*>& loads) const;

 private:
  class Cuts;

  UndoLog& logOf(const Rerun::Memory& memory);
  void noteWrites(const ir::Region& unit, const IterationCopy& run, const Level& first, const Cuts& cuts);

  Storage& storage_;
  const analysis::PointsTo& pointsTo_;
  const std::vector<ir::Op*>& writes_;
  std::unordered_map<const ir::Value*, UndoLog> undoLogs_;
};

}  // namespace unweave::autodiff::checkpoint
