// Knowing which of two values is the maximum saves an exponential, and hides that both sides compute one formula:
//
//   top = x > m ? x : m
//   next = x > m ? s * exp(m - x) + 1 : s + exp(x - m)     =>     next = s * exp(m - top) + exp(x - top)
//
// Each side is expanded as a polynomial in e, the exponential of the loser minus the winner. If they are A + B e and
// A e + B, that is the formula, whether the source has branches, selects or swaps.
#include "autodiff/shift/Rescalings.h"

#include <algorithm>

#include "autodiff/kinks/Switches.h"
#include "autodiff/shift/Maxima.h"
#include "autodiff/shift/Weight.h"
#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

/// The most operations between a compared value and the sum.
constexpr unsigned kDeepest = 6;

bool isArithmetic(const Op& op) {
  constexpr std::array kOpened = {FAdd, FSub, FMul, FDiv, Fma, FNeg, FAbs, FMax, FMin};
  return std::ranges::count(kOpened, op.opcode()) != 0 || rateOfExponential(op) || reductionBehind(op);
}

size_t countUsers(const Op& extremum) {
  const std::vector<Op*>& users = extremum.result()->users();
  return users.size() == 1 && reductionBehind(*users[0]) ? countUsers(*users[0]) : users.size();
}

/// Nearest first.
Values computedFrom(Values values) {
  ValueSet seen(values.begin(), values.end());
  size_t begin = 0;
  for (unsigned depth = 0; depth < kDeepest; ++depth) {
    for (size_t end = values.size(); begin < end; ++begin)
      for (const Op* user : values[begin]->users())
        if (isArithmetic(*user) && seen.insert(user->result()).second) values.push_back(user->result());
  }
  return values;
}

class Restater {
 public:
  explicit Restater(const Switch& at) : condition_(at.op->result()), compared_{at.left, at.right} {}

  void run(std::vector<Restatement>& made) {
    Values chosen;
    for (const Op* user : condition_->users())
      if (decides(*user)) std::ranges::copy(user->results(), std::back_inserter(chosen));
    // The smaller of the two may have a name too, but is only used in the difference.
    for (Op* user : compared_[compared_[0]->isLiteral()]->users())
      if (takenBy(*user, 0) && (!maximum_ || countUsers(*user) > countUsers(*maximum_))) maximum_ = user;
    if (!maximum_ || !isFullFloat(compared_[0]->type())) return;
    Values sources = chosen;
    for (Value* value : compared_)
      if (!value->isLiteral()) sources.push_back(value);
    opened_ = computedFrom(sources);
    for (Value* value : computedFrom(chosen))
      if (Op* surrogate = value->type() == compared_[0]->type() ? restate(value) : nullptr)
        made.push_back({surrogate, maximum_->result()});
  }

 private:
  bool decides(const Op& op) const { return (op.is(If) || op.is(Select)) && op.operand(0) == condition_; }

  /// Null unless it is the larger or the smaller of the compared values.
  Value* takenBy(const Op& op, unsigned side) const {
    if (!op.is(FMax) && !op.is(FMin) && !op.is(Select)) return nullptr;
    std::array operands = {op.operand(op.is(Select)), op.operands().back()};
    std::optional<Direction> direction = directionOf(op);
    if (!direction || !std::ranges::is_permutation(operands, compared_)) return nullptr;
    return compared_[direction == Direction::Up ? side : 1 - side];
  }

  /// Which of the compared values the maximum is.
  unsigned winnerOn(unsigned side) const { return directionOf(*maximum_) == Direction::Up ? side : 1 - side; }

  /// On side 0 the first of the compared values is above. The condition stands for e.
  Polynomial expand(Value* root, unsigned side, bool isExponent) {
    unsigned winner = winnerOn(side);
    Polynomial deficit = Polynomial::symbol(compared_[1 - winner]) - Polynomial::symbol(compared_[winner]);
    return Polynomial::of(root, [&](Value* value) -> std::optional<Polynomial> {
      const Op* op = value->op();
      if (!op || std::ranges::count(compared_, value) != 0 || ++steps_ > kMostSteps) return Polynomial::symbol(value);
      if (reductionBehind(*op)) return expand(op->operand(0), side, isExponent);
      if (Value* taken = takenBy(*op, side)) return Polynomial::symbol(taken);
      if (decides(*op))
        return expand(op->is(If) ? op->region(side).yield().operand(value->index()) : op->operand(1 + side), side,
                      isExponent);
      if (op->is(FAbs))
        if (Polynomial inner = expand(op->operand(0), side, true); inner == deficit || inner == deficit * -1)
          return deficit * (winner == side ? -1 : 1);
      if (rateOfExponential(*op) && !isExponent) {
        Polynomial exponent = expand(op->operand(0), side, true), rate = exponent.coefficient(compared_[1 - winner], 1);
        if (exponent.isZero()) return 1;
        if (exponent != rate * deficit || (exponential_ && (rate != rate_ || !op->is(exponential_->opcode()))))
          return Polynomial::symbol(value);
        exponential_ = op;
        rate_ = rate;
        return Polynomial::symbol(condition_);
      }
      if (isExponent || decides(*op->parentOp()) || std::ranges::count(opened_, value) != 0) return std::nullopt;
      return Polynomial::symbol(value);
    });
  }

  Op* restate(Value* value) {
    exponential_ = nullptr;
    steps_ = 0;
    Polynomial above = expand(value, 0, false), below = expand(value, 1, false), e = Polynomial::symbol(condition_);
    std::array factors = {above.coefficient(condition_, 0), above.coefficient(condition_, 1)};
    if (!exponential_ || value == maximum_->result() || above != factors[0] + factors[1] * e ||
        below != factors[0] * e + factors[1])
      return nullptr;
    auto isInSight = [&](const Value* other) { return isVisible(other, *value->op()); };
    for (const Polynomial& formula : {factors[0], factors[1], rate_})
      if (!std::ranges::all_of(formula.symbols(), isInSight)) return nullptr;
    if (!isInSight(maximum_->result())) {
      if (&maximum_->parent() != value->region() || !std::ranges::all_of(maximum_->operands(), isInSight))
        return nullptr;
      maximum_->moveBefore(*value->op());
    }

    Builder at = Builder::after(*value->op());
    Value* sum = nullptr;
    for (unsigned side : {0, 1}) {
      if (factors[side].isZero()) continue;
      Value* term = scaled(at, factors[side], exponentialOf(at, compared_[winnerOn(side)]));
      sum = sum ? at.emit(FAdd, {sum, term}) : term;
    }
    if (!sum) return nullptr;
    Op& surrogate = at.create(Surrogate, {sum, sum}, {sum->type()}, {.flags = flag::Restated});
    value->replaceUsesWith(surrogate.result());
    surrogate.setOperand(0, value);
    return &surrogate;
  }

  static Value* scaled(const Builder& at, const Polynomial& factor, Value* value) {
    return factor == 1 ? value : at.emit(FMul, {factor.emit(at, value->type()), value});
  }

  /// The source has 1 for a winner that is infinite, so the NaN of that difference becomes 0.
  Value* exponentialOf(const Builder& at, Value* term) const {
    Value* difference = at.emit(FSub, {term, maximum_->result()});
    Opcode clamp = directionOf(*maximum_) == Direction::Up ? FMin : FMax;
    Value* number = at.emit(clamp, {difference, at.zero(term->type())}, flag::Settled);
    difference = at.emit(Surrogate, {number, difference}, flag::Restated);
    return at.emit(exponential_->opcode(), {scaled(at, rate_, difference)}, exponential_->attributes.flags);
  }

  static constexpr unsigned kMostSteps = 96;

  Value* condition_;
  std::array<Value*, 2> compared_;
  Op* maximum_ = nullptr;
  Values opened_;
  /// Of the value that is being restated.
  const Op* exponential_ = nullptr;
  Polynomial rate_;
  unsigned steps_ = 0;
};

}  // namespace

std::vector<Restatement> restateRescalings(const Region& kernel) {
  std::vector<Restatement> made;
  for (Op* comparison : collect(kernel, [](const Op& op) { return op.info().shape == Shape::FloatCompare; }))
    for (const Switch& at : switchesOf(*comparison)) Restater(at).run(made);
  return made;
}

}  // namespace unweave::autodiff
