#pragma once

#include "transform/checkpoint/Journal.h"
#include "transform/checkpoint/Run.h"

namespace unweave::transform::checkpoint {

/// Decides at which level of its journal each write of a launch is noted, and where the sweep rolls that back.
class Journals {
 public:
  struct Level {
    Rerun::Memory memory;
    ir::Value* number;
  };
  using Levels = std::vector<Level>;

  /// `writes` are those of the replay.
  Journals(Storage& storage, const analysis::Origins& origins, const std::vector<ir::Op*>& writes)
      : storage_(storage), origins_(origins), writes_(writes) {}

  /// Gives a loop a level for each of its checkpoints, in the journal of everything that it changes.
  void reserve(const TapedLoop& taped, unsigned slots);
  Levels levelsAt(const ir::Builder& at, const TapedLoop& taped, ir::Value* slot);
  /// Ends each iteration of the mirror by going back from the checkpoint in slot `top` to the start of `nextTop`.
  void rollBack(const TapedLoop& taped, ir::Value* top, ir::Value* nextTop);

  /// Notes the writes in one run of `unit`, which is the kernel or the body of a loop. They go to `levels` until one of
  /// `loops` needs the memory, and from there on to levels that are rolled back before that loop's mirror.
  void noteWrites(const ir::Region& unit, const Run& run, const Levels& levels,
                  const std::vector<const TapedLoop*>& loops = {});
  /// Call it last, with the loads of the replay that are run again.
  void markReads(const std::vector<ir::Op*>& loads) const;

 private:
  class Cuts;

  Journal& journalOf(const Rerun::Memory& memory);
  void noteWrites(const ir::Region& unit, const Run& run, const Level& first, const Cuts& cuts);

  Storage& storage_;
  const analysis::Origins& origins_;
  const std::vector<ir::Op*>& writes_;
  std::unordered_map<const ir::Value*, Journal> journals_;
};

}  // namespace unweave::transform::checkpoint
