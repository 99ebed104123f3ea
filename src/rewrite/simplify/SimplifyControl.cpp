#include "rewrite/simplify/SimplifyControl.h"

#include <algorithm>

#include "analysis/control/Slice.h"
#include "ir/Builder.h"

namespace unweave::rewrite {

using namespace ir;

namespace {

/// How much work may be done for nothing to save a branch.
constexpr unsigned kSpeculationBudget = 6;

void moveOps(const Region& from, Op& before) {
  for (Op* op : from.ops()) op->moveBefore(before);
}

/// Replaces the uses of a result, and says whether it had any.
bool redirect(Value* result, Value* replacement) {
  if (result->isUnused()) return false;
  if (replacement->name.empty() && !replacement->isLiteral()) replacement->name = result->name;
  result->replaceUsesWith(replacement);
  return true;
}

/// Computes an index before the branch if the other side leaves it undefined. A loop with a `break` then shows its
/// counter as an induction variable.
void speculateIndex(Op& branch, size_t result) {
  for (unsigned side : {0, 1}) {
    Value* value = branch.region(side).yield().operand(result);
    if (isFloat(value->type()) || !branch.region(1 - side).yield().operand(result)->isUndefined()) continue;
    auto ops = analysis::arithmeticOf(value, branch.region(side), kSpeculationBudget);
    auto isDear = [](const Op* op) {
      return op->info().cost > 1 && !(op->info().shape == Shape::IntBinary && op->operand(1)->isConstant());
    };
    if (!ops || std::ranges::any_of(*ops, isDear)) continue;
    for (Op* op : *ops) op->moveBefore(branch);
  }
}

bool simplifyIfResults(Op& branch) {
  bool changed = false;
  for (size_t i = 0; i < branch.numResults(); ++i) {
    if (branch.result(i)->isUnused()) continue;
    speculateIndex(branch, i);
    auto yielded = [&](unsigned side, size_t index) { return branch.region(side).yield().operand(index); };
    if (!branch.region(0).defines(yielded(0, i)) && !branch.region(1).defines(yielded(1, i)))
      changed |= redirect(branch.result(i), Builder(branch).select(branch.operand(0), yielded(0, i), yielded(1, i)));
    for (size_t earlier = 0; earlier < i; ++earlier)
      if (yielded(0, earlier) == yielded(0, i) && yielded(1, earlier) == yielded(1, i))
        changed |= redirect(branch.result(i), branch.result(earlier));
  }
  return changed;
}

bool isCheapToSpeculate(const Op& branch) {
  unsigned cost = 0;
  for (const auto& region : branch.regions()) {
    for (const Op* op : region->ops()) {
      cost += op->info().cost;
      if (!op->isPure() || cost > kSpeculationBudget) return false;
    }
  }
  return true;
}

void swapBranches(Op& branch, Value* oppositeCondition) {
  Op& swapped = Builder(branch).createIf(oppositeCondition);
  for (unsigned side : {0, 1}) moveOps(branch.region(side), swapped.region(1 - side).yield());
  for (size_t i = 0; i < branch.numResults(); ++i)
    addIfResult(swapped, branch.region(1).yield().operand(i), branch.region(0).yield().operand(i));
  branch.replaceWith(swapped.results());
}

/// Appends `second` to the branch before it, if that has the same condition and only pure work that does not need its
/// results stands between them.
bool joinWithPrevious(Op& second) {
  std::vector<Op*> between;
  Op* first = second.previous();
  for (; first && first->isPure(); first = first->previous()) between.push_back(first);
  if (!first || !first->is(Opcode::If) || first->operand(0) != second.operand(0)) return false;
  auto needsFirst = [&](const Op* op) { return std::ranges::count(op->operands(), first, &Value::op) != 0; };
  if (std::ranges::any_of(between, needsFirst)) return false;

  for (auto op = between.rbegin(); op != between.rend(); ++op) (*op)->moveBefore(*first);
  for (unsigned side : {0, 1}) {
    Op& yield = first->region(side).yield();
    walk(second.region(side), [&](Op& op) {
      for (size_t i = 0; i < op.operands().size(); ++i)
        if (op.operand(i)->op() == first) op.setOperand(i, yield.operand(op.operand(i)->index()));
    });
    moveOps(second.region(side), yield);
  }
  first->attributes.flags &= second.attributes.flags;
  Values results;
  for (size_t i = 0; i < second.numResults(); ++i)
    results.push_back(addIfResult(*first, second.region(0).yield().operand(i), second.region(1).yield().operand(i)));
  second.replaceWith(results);
  return true;
}

bool simplifyIf(Op& branch) {
  Value* condition = branch.operand(0);
  if (condition->isLiteral()) {
    Region& taken = branch.region(condition->bits() ? 0 : 1);
    moveOps(taken, branch);
    branch.replaceWith(Values(taken.yield().operands()));
    return true;
  }
  // These flags tell the arms apart.
  bool isOrdered = branch.hasFlag(flag::Versions | flag::TouchesOnce);
  if (const Op* negation = condition->definedBy(Opcode::Not); negation && !isOrdered) {
    swapBranches(branch, negation->operand(0));
    return true;
  }
  if (!isCheapToSpeculate(branch)) return joinWithPrevious(branch) || simplifyIfResults(branch);
  for (const auto& region : branch.regions()) moveOps(*region, branch);
  simplifyIfResults(branch);
  branch.erase();
  return true;
}

bool simplifyCarried(Carried carried) {
  Op& loop = carried.loop;
  Value *initial = carried.initial(), *next = carried.next();
  if (next == carried.argument() || next == initial) {
    bool changed = redirect(carried.result(), initial);
    return redirect(carried.argument(), initial) || changed;
  }
  if (!loop.region().defines(next) && !carried.result()->isUnused())
    return redirect(carried.result(), Builder(loop).select(loop.operand(0), next, initial));
  for (size_t i = 0; i < carried.index; ++i) {
    Carried earlier{loop, i};
    if (earlier.next() != next) continue;
    // A slot that only carries a value out of the loop may start undefined.
    bool sameStart = earlier.initial() == initial;
    if (!sameStart && !initial->isUndefined()) continue;
    bool changed = redirect(carried.result(), earlier.result());
    return (sameStart && redirect(carried.argument(), earlier.argument())) || changed;
  }
  return false;
}

bool simplifyLoop(Op& loop) {
  Values initial(loop.operands().begin() + 1, loop.operands().end());
  const Op& yield = loop.region().yield();
  if (loop.operand(0)->is(0)) {
    loop.replaceWith(initial);
    return true;
  }
  if (yield.operand(0)->is(0)) {
    Op& once = Builder(loop).createIf(loop.operand(0));
    for (size_t i = 0; i < initial.size(); ++i) loop.region().argument(i)->replaceUsesWith(initial[i]);
    for (size_t i = 0; i < initial.size(); ++i) addIfResult(once, yield.operand(i + 1), initial[i]);
    moveOps(loop.region(), once.region(0).yield());
    loop.replaceWith(once.results());
    return true;
  }
  bool changed = false;
  for (size_t i = 0; i < loop.numResults(); ++i) changed |= simplifyCarried({loop, i});
  return changed;
}

}  // namespace

bool simplifyControl(Region& region) {
  bool changed = false;
  for (Op* op : region.ops()) {
    for (const auto& nested : op->regions()) changed |= simplifyControl(*nested);
    if (op->is(Opcode::If)) {
      changed |= simplifyIf(*op);
    } else if (op->is(Opcode::Loop)) {
      changed |= simplifyLoop(*op);
    }
  }
  return changed;
}

}  // namespace unweave::rewrite
