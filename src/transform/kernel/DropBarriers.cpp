#include "transform/kernel/DropBarriers.h"

#include <algorithm>
#include <set>

#include "analysis/block/Stretches.h"
#include "analysis/memory/Distinct.h"

namespace unweave::transform {

using namespace ir;
using analysis::PointsTo, analysis::Stretches;

namespace {

/// Each takes another look at the whole kernel.
constexpr size_t kMostBarriers = 64;

/// Whether a barrier may matter to more than the loads and stores of its block.
bool dependsOnOrder(const Op& op) {
  bool isSignal = op.isAtomic() && !op.hasFlag(flag::Gradient | flag::TakesAdjoint);
  return isSignal || op.hasFlag(flag::Volatile) || op.is(Opcode::Fence) || op.is(Opcode::Print);
}

/// Whether two shared arrays may have been given the same bytes.
bool mayOverlap(const Op& a, const Op& b) {
  if (&a == &b || !offsetOf(a) || !offsetOf(b)) return &a == &b;
  if (!a.operand(0)->isConstant() || !b.operand(0)->isConstant()) return false;
  auto endsBefore = [](const Op& first, const Op& second) {
    return offsetOf(first)->asInteger() + first.operand(0)->asInteger() <= offsetOf(second)->asInteger();
  };
  return !endsBefore(a, b) && !endsBefore(b, a);
}

bool conflict(const Op& a, const Op& b, const PointsTo& pointsTo) {
  const analysis::PointsToSet &first = pointsTo.of(a.operand(0)), &second = pointsTo.of(b.operand(0));
  if (!a.stores() && !b.stores()) return false;
  if (!first.single() || !second.single()) return true;
  if (analysis::isShared(first.single()) && analysis::isShared(second.single()))
    return mayOverlap(*first.single()->op(), *second.single()->op());
  return !analysis::isLocal(first.single()) && mayShareObject(first, second);
}

/// One access of each kind to each object.
std::vector<const Op*> accessesIn(const Stretches::Set& wanted, const std::vector<Op*>& all, const Stretches& stretches,
                                  const PointsTo& pointsTo) {
  std::set<std::pair<const Value*, bool>> seen;
  std::vector<const Op*> accesses;
  for (const Op* access : all)
    if (wanted[stretches.of(*access)] &&
        seen.emplace(pointsTo.of(access->operand(0)).single(), access->stores()).second)
      accesses.push_back(access);
  return accesses;
}

bool isNeeded(const Op& barrier, const std::vector<Op*>& accesses, const PointsTo& pointsTo) {
  Stretches stretches(barrier.function());
  unsigned last = stretches.of(barrier), first = last + 1;
  Stretches::Set before = stretches.leadingTo(last), after = stretches.ledToBy(first);
  before[last] = after[first] = true;
  std::vector<const Op*> later = accessesIn(after, accesses, stretches, pointsTo);
  return std::ranges::any_of(accessesIn(before, accesses, stretches, pointsTo), [&](const Op* a) {
    return std::ranges::any_of(later, [&](const Op* b) { return conflict(*a, *b, pointsTo); });
  });
}

}  // namespace

void dropNeedlessBarriers(Function& kernel) {
  std::vector<Op*> barriers = collect(kernel.body(), Opcode::Barrier), accesses = collect(kernel.body(), &Op::isAccess);
  bool isBackward = std::ranges::any_of(accesses, [](const Op* op) { return op->hasFlag(flag::Gradient); });
  if (barriers.empty() || barriers.size() > kMostBarriers || !isBackward ||
      !collect(kernel.body(), dependsOnOrder).empty())
    return;
  PointsTo pointsTo(kernel);
  for (Op* barrier : barriers)
    if (!isNeeded(*barrier, accesses, pointsTo)) barrier->erase();
}

}  // namespace unweave::transform
