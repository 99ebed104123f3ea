// Which rescaled sums may be differentiated as if their final maximum had been known from the start.
#pragma once

#include "autodiff/shift/Proof.h"

namespace unweave::autodiff {

/// The code to repeat, with the final maximum in place of every running one.
struct StandIn {
  ir::Value* maximum = nullptr;  ///< The same in all the threads that add to one sum.
  ir::Value* final = nullptr;    ///< That of the source's sums. It may be less in threads that have no use for them.
  Polynomial rate;               ///< That of every sum's factor.
  Direction direction = Direction::Up;
  ValueSet replaced;           ///< The maxima, running and final.
  ir::Op* position = nullptr;  ///< It goes before this. All that it repeats lies in the same region.

  std::unordered_set<const ir::Op*> ops;
  ValueSet values;  ///< Of a branch or a loop, it repeats only these results.
  ValueSet ones;    ///< The factors that rescaled the sums.
  /// What to take in place of a value: the second operand of a surrogate, or one side of a test for an empty maximum.
  std::unordered_map<const ir::Value*, Use> shortcuts;
  std::unordered_map<const ir::Op*, unsigned> takenArms;
  std::unordered_set<const ir::Op*> redirected;  ///< The accesses that go to copies of their arrays.

  /// Where the finished sums are used. One that is loaded is loaded from the copy at that same place.
  std::vector<Use> exits;
};

/// No two of them have a maximum in common.
std::vector<StandIn> planStandIns(const ir::Region& kernel, const Addresses& addresses, const Maxima& maxima,
                                  const Lanes& lanes, const Proof& proof, const DerivativeFlow& flow);

}  // namespace unweave::autodiff
