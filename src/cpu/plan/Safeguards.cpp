#include "cpu/plan/Safeguards.h"

#include <algorithm>

#include "analysis/launch/Overruns.h"
#include "cpu/plan/BoundsChecks.h"
#include "ir/Clone.h"
#include "ir/Pass.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// The first launch sets the checks, and one more may add to them.
constexpr unsigned kMostRevisions = 2;
/// An interrupt is seen between blocks, which is soon enough if one takes no more than about a second.
constexpr double kMostCostOfABlock = 2e10;

}  // namespace

SafeguardPlanner::SafeguardPlanner(const Function& kernel)
    : slice_(kernel), gradients_(summedGradients(kernel)), loopSums_(loopSums(kernel)) {}

Safeguards SafeguardPlanner::plan(const runtime::LaunchRecord& launch) {
  analysis::Evaluator evaluator(slice_, launch);
  analysis::Overruns overruns = findOverruns(evaluator, checks_);
  // A launch that is sure to fail says nothing of the next.
  if (!overruns.certain && (revisions_ == 0 || overruns.areSuspect != checks_)) {
    if (++revisions_ > kMostRevisions) overruns.areSuspect.assign(slice_.accesses.size(), true);
    checks_ = overruns.areSuspect;
  }
  Safeguards safeguards{std::move(overruns.areSuspect), gradients_};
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
