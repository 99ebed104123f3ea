#include "check/hazards/Repair.h"

#include <algorithm>
#include "analysis/control/Nesting.h"

namespace unweave::check {
namespace {

using Ops = std::vector<const ir::Op*>;

unsigned depthOf(const ir::Op* op) { return op ? 1 + depthOf(op->parentOp()) : 0; }

/// The barriers of a region that stand between two operations, and the others.
struct Sides {
  Sides(const ir::Region& region, const ir::Op& a, const ir::Op& b) {
    bool isBetween = false;
    ir::walk(region, [&](const ir::Op& op) {
      isBetween ^= (&op == &a) != (&op == &b);
      if (op.is(ir::Opcode::Barrier)) (isBetween ? between : around).push_back(&op);
    });
  }

  Ops between, around;
};

/// The least nested is the one that most threads reach, and the cheapest to split at.
void addOutermost(Ops& chosen, const Ops& barriers) {
  if (!barriers.empty()) chosen.push_back(*std::ranges::min_element(barriers, {}, depthOf));
}

}  // namespace

Ops barriersBetween(const ir::Op& a, const ir::Op& b, bool areInSamePhase) {
  Ops chosen;
  if (areInSamePhase) return chosen;
  const ir::Op* loop = analysis::loopAround(a, b);
  Sides sides(loop ? loop->region() : a.function().body(), a, b);
  addOutermost(chosen, sides.between);
  if (loop) addOutermost(chosen, sides.around);
  std::ranges::sort(chosen, {}, [](const ir::Op* barrier) { return barrier->location.line; });
  return chosen;
}

}  // namespace unweave::check
