#pragma once

#include "analysis/control/Uniformity.h"
#include "autodiff/kernel/Replay.h"
#include "ir/Clone.h"

namespace unweave::autodiff {

/// The sweep is first written as if every value of the replay were in reach. This makes it so, by recomputing some and
/// keeping the others: on a tape if they belong to a loop, and as results of their branches.
class Tapes {
 public:
  /// Made before the sweep is begun.
  Tapes(const ir::Region& kernel, const Replay& replay, const analysis::Uniformity& uniformity);

  /// Says that `mirror` is the sweep of `primal`, a branch or the body of a loop.
  void pair(const ir::Region& primal, const ir::Region& mirror) { mirrors_[&primal] = &mirror; }

  /// Call for each loop once its mirror is complete, inner loops first. `iteration` is the number, in the mirror, of
  /// the iteration that is being reversed. Returns what stands there for the values of the loop.
  ir::Cloner supplyLoop(ir::Op& loop, ir::Value* iteration);
  /// Call at the end, for the branches that are outside every loop.
  void supplyBranches();

 private:
  class Supply;

  const ir::Region& kernel_;
  const Replay& replay_;
  std::unordered_set<const ir::Value*> uniform_;
  std::unordered_map<const ir::Region*, const ir::Region*> mirrors_;
};

}  // namespace unweave::autodiff
