// What a loop computes before a `continue` is reversed after the branch, for every thread, though most have nothing to
// pass on. A sweep is linear in its adjoints, so whatever follows from zeros alone is zero, and need not be added:
//
//   d = if hit { ...; yield e } else { yield 0 }         if hit { ...
//   a = zmul d, p                                  =>      a = zmul e, p
//   atomic_add q, a                                        atomic_add q, a }
//
// A gang in which no lane takes the branch then skips it all. Inner branches follow in turn.
#include "transform/kernel/SkipZeroAdjoints.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/control/Slice.h"
#include "analysis/control/Uniformity.h"
#include "analysis/memory/Effects.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Evaluate.h"
#include "rewrite/build/Export.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;

namespace {

/// What the moved operations must cost, in the units of Ops.def: so much, and more for each result that has to come
/// out.
constexpr size_t kLeastCost = 8, kCostOfResult = 2;
/// How far past a branch to look. It bounds the work on a long row of branches.
constexpr size_t kMostPassed = 400;

bool isGradientAddition(const Op& op) { return analysis::isFloatAddition(op) && op.hasFlag(flag::Gradient); }

/// The gradient additions that are no slower under a mask: those to one address, and those to scattered ones.
std::unordered_set<const Op*> additionsToMask(const Function& kernel) {
  analysis::Uniformity uniformity(kernel, analysis::Uniformity::Group::InStep);
  std::unordered_set<const Value*> scattered;
  std::unordered_set<const Op*> additions;
  walk(kernel.body(), [&](const Op& op) {
    if (op.numResults() != 1) return;
    auto isScattered = [&](const Value* operand) { return scattered.contains(operand); };
    bool isData = op.is(Load) || op.is(FToS) || op.is(FToU);
    if (!uniformity.isUniform(op.result()) && (isData || std::ranges::any_of(op.operands(), isScattered)))
      scattered.insert(op.result());
    if (isGradientAddition(op) && (uniformity.isUniform(op.operand(0)) || isScattered(op.operand(0))))
      additions.insert(&op);
  });
  return additions;
}

/// The operations after a branch that give or add zero wherever it took one of its arms.
class Tail {
 public:
  Tail(Op& branch, size_t idleSide, const std::unordered_set<const Op*>& additions, const analysis::PointsTo& pointsTo)
      : branch_(branch), busy_(branch.region(1 - idleSide)) {
    for (const Value* result : branch.results())
      if (Value* idle = branch.region(idleSide).yield().operand(result->index()); isFloat(idle->type()) && idle->is(0))
        zeros_[result] = idle;
    std::vector<const Op*> passed;
    size_t count = 0;
    for (Op* op = branch.next(); !zeros_.empty() && ++count < kMostPassed; op = op->next()) {
      if (!op->isPure() && (!op->isAccess() || op->hasFlag(flag::Volatile))) break;
      auto isInTheWay = [&](const Op* access) { return pointsTo.mayOverlap(*access, *op); };
      bool isReady = std::ranges::none_of(op->operands(), [&](const Value* v) { return late_.contains(v->op()); });
      bool addsZero = additions.contains(op) && isZero(op->operand(1)) && std::ranges::none_of(passed, isInTheWay);
      Value* zero = addsZero ? zeros_.at(op->operand(1)) : zeroFrom(*op);
      if (isReady && zero) {
        ops_.push_back(op);
        zeros_[op->result()] = zero;
      } else if (isReady && op->isPure() && !followsBranch(*op)) {
        early_.push_back(op);
      } else {
        late_.insert(op);
        if (op->isAccess() && !analysis::isFloatAddition(*op)) passed.push_back(op);
      }
    }
  }

  bool isWorthMoving() const {
    size_t cost = 0, results = 0;
    auto isMoved = [&](const Op* user) { return user->numResults() == 1 && zeros_.contains(user->result()); };
    for (const Op* op : ops_) {
      cost += op->info().cost;
      results += !std::ranges::all_of(op->result()->users(), isMoved);
    }
    return cost >= kLeastCost + kCostOfResult * results;
  }

  void move() const {
    analysis::Slice needed(branch_.parent());
    for (Op* op : ops_) needed.add(*op);
    for (Op* op : early_)
      if (needed.contains(*op)) op->moveBefore(branch_);
    for (Op* op : ops_) {
      op->moveBefore(busy_.yield());
      for (size_t i = 0; i < op->operands().size(); ++i)
        if (op->operand(i)->op() == &branch_) op->setOperand(i, busy_.yield().operand(op->operand(i)->index()));
    }
    for (const Op* op : ops_) rewrite::exportFrom(busy_, op->result(), zeros_.at(op->result()));
  }

 private:
  bool isZero(const Value* value) const { return zeros_.contains(value); }
  bool followsBranch(const Op& op) const {
    return std::ranges::any_of(op.operands(), [&](const Value* v) { return v->op() == &branch_ || isZero(v); });
  }

  /// The zero that `op` gives after the idle arm, or null. It has the right sign, since `op` may be the user's own.
  Value* zeroFrom(const Op& op) const {
    if (!op.isPure() || op.has(trait::Library) || !isFloat(op.result()->type()) ||
        std::ranges::none_of(op.operands(), [&](const Value* operand) { return isZero(operand); }))
      return nullptr;
    if (op.is(ZeroWinsMul)) return op.function().constant(op.result()->type(), 0);
    Values known;
    for (Value* operand : op.operands()) known.push_back(isZero(operand) ? zeros_.at(operand) : operand);
    if (op.is(Select)) return known[1] == known[2] ? known[1] : nullptr;
    if (!isEvaluable(op) || !std::ranges::all_of(known, &Value::isConstant)) return nullptr;
    std::vector<Bits> bits(known.size());
    std::ranges::transform(known, bits.begin(), &Value::bits);
    Value* result = op.function().constant(op.result()->type(), evaluate(op, bits));
    return result->is(0) ? result : nullptr;
  }

  Op& branch_;
  const Region& busy_;
  std::vector<Op*> ops_;
  /// What their results, and those of the branch, are after the idle arm.
  std::unordered_map<const Value*, Value*> zeros_;
  std::vector<Op*> early_;              ///< The pure operations among them that can go before the branch.
  std::unordered_set<const Op*> late_;  ///< The others, which stay.
};

}  // namespace

void skipZeroAdjoints(Function& kernel) {
  if (collect(kernel.body(), isGradientAddition).empty()) return;
  analysis::PointsTo pointsTo(kernel);
  std::unordered_set<const Op*> additions = additionsToMask(kernel);
  for (Op* branch : collect(kernel.body(), If))
    for (size_t idleSide : {0, 1})
      if (Tail tail(*branch, idleSide, additions, pointsTo); tail.isWorthMoving()) tail.move();
}

}  // namespace unweave::transform
