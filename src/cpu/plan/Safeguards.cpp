#include "cpu/plan/Safeguards.h"

#include <algorithm>

#include "analysis/launch/Overruns.h"
#include "cpu/plan/BoundsChecks.h"
#include "ir/Clone.h"
#include "ir/Pass.h"
#include "runtime/Determinism.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// The first launch sets the checks, and one more may add to them.
constexpr unsigned kMostRevisions = 2;
/// An interrupt is seen between blocks, which is soon enough if one takes no more than about a second.
constexpr double kMostCostOfABlock = 2e10;

/// A check keeps its address alive, whose cost sways the plan and so the order of sums. These follow from one launch
/// alone, and are still of few kinds: none, those whose addresses are data, or all.
std::vector<bool> repeatableChecks(analysis::Evaluator& launch) {
  std::vector<bool> checks = findOverruns(launch, {}).areSuspect;
  if (std::ranges::count(checks, true) == 0) return checks;
  for (size_t i = 0; i < checks.size(); ++i) {
    bool isData = launch.slice().accesses[i].dependsOnData;
    if (checks[i] && !isData) return std::vector(checks.size(), true);
    checks[i] = isData;
  }
  return checks;
}

}  // namespace

SafeguardPlanner::SafeguardPlanner(const Function& kernel)
    : slice_(kernel),
      gradients_(summedGradients(kernel)),
      loopSums_(loopSums(kernel)),
      hasAtomics_(!collect(kernel.body(), &Op::isAtomic).empty()) {}

std::vector<bool> SafeguardPlanner::checksSoFar(analysis::Evaluator& launch) {
  analysis::Overruns overruns = findOverruns(launch, checks_);
  // A launch that is sure to fail says nothing of the next.
  if (!overruns.certain && (revisions_ == 0 || overruns.areSuspect != checks_)) {
    if (++revisions_ > kMostRevisions) overruns.areSuspect.assign(slice_.accesses.size(), true);
    checks_ = overruns.areSuspect;
  }
  return std::move(overruns.areSuspect);
}

Safeguards SafeguardPlanner::plan(const runtime::LaunchRecord& launch) {
  analysis::Evaluator evaluator(slice_, launch);
  bool mustRepeat = hasAtomics_ && runtime::isDeterministic();
  Safeguards safeguards{mustRepeat ? repeatableChecks(evaluator) : checksSoFar(evaluator), gradients_};
  std::erase_if(safeguards.longSums, [&](unsigned parameter) { return !isLongSum(parameter, evaluator); });
  safeguards.foldsLoopSums = std::ranges::any_of(loopSums_, [&](const auto& sum) { return isLongSum(sum, evaluator); });
  safeguards.polls = evaluator.loopCost() * launch.block[0] * launch.block[1] * launch.block[2] > kMostCostOfABlock;
  return safeguards;
}

std::unique_ptr<Function> safeguarded(const Function& kernel, const Safeguards& safeguards) {
  std::unique_ptr<Function> copy = clone(kernel);
  if (safeguards.foldsLoopSums) pass::run("fold-loop-sums", foldLoopSums, *copy);
  if (std::ranges::count(safeguards.checks, true) != 0)
    pass::run("insert-bounds-checks", insertBoundsChecks, *copy, safeguards.checks);
  return copy;
}

}  // namespace unweave::cpu
