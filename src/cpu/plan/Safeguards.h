// What a launch needs, beyond its kernel, in order to be safe and exact. That follows from its sizes.
#pragma once

#include "cpu/plan/LongSums.h"

namespace unweave::cpu {

struct Safeguards {
  /// For each access, in the order of walk, whether its address is checked.
  std::vector<bool> checks;
  /// The parameters whose gradients are long sums. See run/LongSum.h.
  std::vector<unsigned> longSums;
  /// Whether those that a thread sums over a loop keep their digits too.
  bool foldsLoopSums = false;
  /// Whether loops look out for an interrupt, and for a wait that cannot end.
  bool polls = false;

  auto operator<=>(const Safeguards&) const = default;
};

/// Chooses them for the launches of one kernel, which must outlive it.
class SafeguardPlanner {
 public:
  explicit SafeguardPlanner(const ir::Function& kernel);

  const analysis::IndexSlice& slice() const { return slice_; }
  /// An access that a launch needed checked stays so, and soon all are: sizes cause only a few compilations.
  /// In deterministic mode, earlier launches have no say for a kernel with atomics.
  Safeguards plan(const runtime::LaunchRecord& launch);

 private:
  std::vector<bool> checksSoFar(analysis::Evaluator& launch);

  analysis::IndexSlice slice_;
  std::vector<unsigned> gradients_;
  std::vector<SummingLoops> loopSums_;
  bool hasAtomics_;
  std::vector<bool> checks_;
  unsigned revisions_ = 0;
};

/// A copy of the kernel with the checks and the folds.
std::unique_ptr<ir::Function> safeguarded(const ir::Function& kernel, const Safeguards& safeguards);

}  // namespace unweave::cpu
