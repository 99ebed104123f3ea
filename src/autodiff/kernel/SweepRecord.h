#pragma once

#include <unordered_map>

#include "ir/IR.h"

namespace unweave::autodiff {

/// Which parts of the replay some parts of a sweep reverse. It holds until the kernel is simplified.
struct SweepRecord {
  struct Mirror {
    ir::Op* loop;  ///< Of the replay.
    const ir::Op* turn;
    ir::Value* iteration;  ///< The number of the one that is being reversed.
    bool countsDown;
  };

  std::unordered_map<const ir::Op*, ir::Op*> loads;             ///< By the addition that reverses each.
  std::unordered_map<const ir::Op*, Mirror> mirrors;            ///< By the loop of the sweep.
  std::unordered_map<const ir::Value*, ir::Value*> inductions;  ///< Of the replay, by what stands for each in a mirror.
};

}  // namespace unweave::autodiff
