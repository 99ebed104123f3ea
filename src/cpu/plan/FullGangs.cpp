#include "cpu/plan/FullGangs.h"

#include <algorithm>

namespace unweave::cpu {

using namespace ir;

namespace {

/// A mask costs most at an access to consecutive addresses. One such access justifies repeating this many operations.
constexpr size_t kOpsPerAccess = 40;
/// So few cost less than their mask.
constexpr size_t kFewOps = 10;
/// These bound the time that the second versions take to compile.
constexpr size_t kMostRepeatedOps = 1200;
constexpr unsigned kDeepestNest = 3, kDeepestCondition = 8;

struct Tally {
  size_t ops = 0, accesses = 0;

  void add(const Op& op, const LanePatterns& patterns) {
    ops += !op.is(Opcode::CheckBounds);
    accesses += op.isAccess() && patterns.of(op.operand(0)).stride != 0;
    for (const auto& region : op.regions())
      for (const Op& nested : *region) add(nested, patterns);
  }
  bool isWorthRepeating() const { return ops <= std::min(accesses * kOpsPerAccess + kFewOps, kMostRepeatedOps); }
};

/// Whether the lanes disagree on a condition only where a count crosses a limit.
bool isEdge(const Value* condition, const LanePatterns& patterns, unsigned depth = kDeepestCondition) {
  if (patterns.of(condition).isUniform()) return true;
  const Op* op = condition->op();
  if (!op || depth == 0) return false;
  if (op->is(Opcode::And) || op->is(Opcode::Or) || op->is(Opcode::Not))
    return std::ranges::all_of(op->operands(), [&](const Value* part) { return isEdge(part, patterns, depth - 1); });
  auto isRegular = [&](const Value* value) {
    bool isTripCount = std::ranges::count(value->users(), Opcode::InStepMax, &Op::opcode) != 0;
    return isTripCount || patterns.of(value).kind != LanePattern::Kind::Varying;
  };
  return op->info().shape == Shape::IntCompare && std::ranges::all_of(op->operands(), isRegular);
}

/// `repeated` counts the operations of what has been chosen.
void choose(const Region& region, unsigned depth, const LanePatterns& patterns, FullGangs& chosen, size_t& repeated) {
  auto admits = [&](const Op& control) {
    const Value* condition = (control.is(Opcode::Loop) ? control.region().yield() : control).operand(0);
    if (patterns.staysTogether(control) || !isEdge(condition, patterns)) return false;
    Tally tally;
    tally.add(control, patterns);
    if (!tally.isWorthRepeating() || repeated + tally.ops > kMostRepeatedOps) return false;
    repeated += tally.ops;
    return chosen.insert(&control).second;
  };
  for (const Op& op : region) {
    bool isChosen = depth < kDeepestNest && !op.regions().empty() && admits(op);
    for (const auto& nested : op.regions()) choose(*nested, depth + isChosen, patterns, chosen, repeated);
  }
}

}  // namespace

FullGangs planFullGangs(const Function& kernel, const LanePatterns& patterns) {
  FullGangs chosen;
  size_t repeated = 0;
  choose(kernel.body(), 0, patterns, chosen, repeated);
  return chosen;
}

size_t usualSide(const Op& branch) {
  // It takes several limits to stay inside a box, and crossing one to leave it.
  const Value* condition = branch.operand(0);
  if (condition->definedBy(Opcode::And) || condition->definedBy(Opcode::Ne)) return 0;
  if (condition->definedBy(Opcode::Or) || condition->definedBy(Opcode::Eq)) return 1;
  auto sizeOf = [](const Region& region) {
    return collect(region, [](const Op& op) { return !op.is(Opcode::CheckBounds); }).size();
  };
  return sizeOf(branch.region(1)) > sizeOf(branch.region(0));
}

bool gainFromFullMask(const std::vector<const Op*>& ops, const LanePatterns& patterns) {
  Tally tally;
  for (const Op* op : ops) tally.add(*op, patterns);
  return tally.accesses != 0 && tally.isWorthRepeating();
}

}  // namespace unweave::cpu
