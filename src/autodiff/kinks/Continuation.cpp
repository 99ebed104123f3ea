#include "autodiff/kinks/Continuation.h"

#include <algorithm>

#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

constexpr unsigned kDeepest = 32;

/// Of a pure operation or a branch. Otherwise none.
Values inputsOf(const Op& op, size_t result) {
  if (!op.is(If)) return op.isPure() ? op.operands() : Values{};
  return {op.operand(0), op.region(0).yield().operand(result), op.region(1).yield().operand(result)};
}

}  // namespace

bool Continuation::isInSight(const Value* value) const {
  const Op* user = &at_.position();
  while (user && &user->parent() != value->region()) user = user->parentOp();
  if (!user || value->isArgument()) return user != nullptr;
  while (user && user->previous() != value->op()) user = user->previous();
  return user != nullptr;
}

bool Continuation::dependsOnGroup(const Value* value, unsigned depth) {
  const Op* op = value->op();
  if (!op || group_.empty() || depth >= kDeepest) return false;
  if (auto found = depends_.find(value); found != depends_.end()) return found->second;
  bool depends = std::ranges::any_of(group_, [&](const Tie& tie) { return tie.at.op == op; }) ||
                 std::ranges::any_of(inputsOf(*op, value->index()),
                                     [&](const Value* input) { return dependsOnGroup(input, depth + 1); });
  return depends_[value] = depends;
}

Value* Continuation::of(Value* value, unsigned depth) {
  if (value->isLiteral()) return value;
  if (auto found = values_.find(value); found != values_.end()) return found->second;
  Value* result = nullptr;
  if (!dependsOnGroup(value, 0) && isInSight(value)) {
    result = value;
  } else if (const Op* op = value->op(); op && depth < 2 * kDeepest) {
    const Op* launch = analysis::launchAround(*op);
    if (!launch || launch->region().encloses(&at_.position().parent())) result = compute(*op, value->index(), depth);
  }
  return values_[value] = result;
}

Value* Continuation::compute(const Op& op, size_t result, unsigned depth) {
  if (settled_ && settled_->contains(&op)) return of(op.operand(0), depth + 1);
  if (!op.isPure() && !op.is(If)) return nullptr;
  Values operands = inputsOf(op, result);
  for (Value*& operand : operands) {
    operand = of(operand, depth + 1);
    if (!operand) return nullptr;
  }
  return op.is(If) ? at_.emit(Select, operands) : switched(op, operands);
}

Value* Continuation::switched(const Op& op, const Values& operands) {
  auto tieOf = [&](bool isSign) {
    auto tie = std::ranges::find_if(group_, [&](const Tie& t) { return t.at.op == &op && t.at.isSign == isSign; });
    return tie == group_.end() ? nullptr : &*tie;
  };
  Value* plain = at_.create(op.opcode(), operands, {op.result()->type()}, op.attributes).result();
  const Tie *tie = tieOf(false), *ofSign = tieOf(true);
  if (!tie && !ofSign) return plain;
  Expr x(at_, operands.front()), y(at_, operands.back());
  if (op.is(FMax)) return choose(*tie, x, y, plain);
  if (op.is(FMin)) return choose(*tie, y, x, plain);
  if (op.is(FAbs)) return choose(*tie, x, -x, plain);
  if (!op.is(CopySign)) return choose(*tie, at_.boolean(true), at_.boolean(false), plain);
  // What is given a sign is a magnitude, so it grows away from a zero.
  Value* size = tie ? choose(*tie, x, -x, x.apply(FAbs)) : select(x.equals(0), x, x.apply(FAbs)).value();
  Value* sign = y.like(1).apply(CopySign, y);
  return x.with(size) * y.with(ofSign ? choose(*ofSign, y.like(1), y.like(-1), sign) : sign);
}

Value* Continuation::choose(const Tie& tie, Value* ifAbove, Value* ifBelow, Value* apart) {
  Continuation again(at_);
  Value* chosen = (side_ > 0) == (tie.scale > 0) ? ifAbove : ifBelow;
  Value* other = chosen == ifAbove ? ifBelow : ifAbove;
  for (Value* factor : tie.factors) {
    factor = again.of(factor);
    if (!factor) return apart;
    Value* flips = Expr(at_, factor) < 0;
    std::tie(chosen, other) = std::pair{at_.select(flips, other, chosen), at_.select(flips, chosen, other)};
  }
  if (&tie == known_) return chosen;
  Value *left = again.of(tie.at.left), *right = again.of(tie.at.right);
  return left && right ? at_.select(at_.emit(FEq, {left, right}), chosen, apart) : apart;
}

}  // namespace unweave::autodiff
