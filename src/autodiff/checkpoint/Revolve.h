#pragma once

#include "autodiff/checkpoint/UndoLogLevels.h"

namespace unweave::autodiff::checkpoint {

/// The state of a loop at the start of some iteration, apart from its memory.
struct State {
  ir::Values carried;            ///< One for each of Rerun::carried.
  UndoLogLevels::Levels levels;  ///< Where the iteration's writes are to be noted.
};

/// Has one run of a loop save its first checkpoint, and each iteration of the mirror start by bringing the loop's
/// memory to where the iteration that it reverses began. `checkpoints` is as for boundTapes.
State revolve(const TapedLoop& taped, const IterationCopy& run, Storage& storage, UndoLogLevels& undoLogs,
              unsigned checkpoints);

}  // namespace unweave::autodiff::checkpoint
