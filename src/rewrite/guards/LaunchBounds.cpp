#include "rewrite/guards/LaunchBounds.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/control/Loops.h"

namespace unweave::rewrite {

using namespace ir;
using Interval = LaunchBounds::Interval;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr min(Expr a, Expr b) { return a.apply(Opcode::FMin, b); }
Expr max(Expr a, Expr b) { return a.apply(Opcode::FMax, b); }

}  // namespace

LaunchBounds::LaunchBounds(Op& launch, const analysis::Linearizer& linearizer)
    : launch_(launch),
      linearizer_(linearizer),
      host_(launch),
      hoisted_(launch.function()),
      assumptions_(host_.boolean(true)) {}

Value* LaunchBounds::onHost(Value* invariant) {
  if (!launch_.region().defines(invariant) || hoisted_.contains(invariant)) return hoisted_[invariant];
  const Op& op = *invariant->op();
  if (op.operands().empty()) {
    unsigned first = op.is(Opcode::GridDim) ? launch_operand::Grid : launch_operand::Block;
    hoisted_.map(invariant, host_.cast(Opcode::Trunc, launch_.operand(first + op.attributes.axis), Type::I32));
  } else {
    for (Value* operand : op.operands()) onHost(operand);
    hoisted_.clone(op, host_);
  }
  return hoisted_[invariant];
}

Expr LaunchBounds::numberOf(Value* invariant) {
  return {host_, host_.cast(Opcode::SToF, onHost(invariant), Type::F64)};
}

Expr LaunchBounds::coefficient(const analysis::Term& term) {
  Expr product = number(static_cast<double>(term.factor));
  for (Value* invariant : term.invariants) product = product * numberOf(invariant);
  return product;
}

Interval LaunchBounds::ofType(Type type) const {
  double half = std::ldexp(1.0, static_cast<int>(bitWidth(type)) - 1);
  return {number(-half), number(half - 1)};
}

Interval LaunchBounds::ofUnknown(Type type) {
  areInformative_ = false;
  return ofType(type);
}

void LaunchBounds::assumeWithin(const Interval& interval, Type type) {
  // Beyond 2^53 a double cannot tell neighbouring integers apart.
  Interval limits = type == Type::I64 ? Interval{number(-0x1p53), number(0x1p53)} : ofType(type);
  assume((limits.low <= interval.low) & (interval.high <= limits.high));
}

void LaunchBounds::assumeNoWrap(const analysis::LinearForm& form, const Region& place) {
  for (const analysis::LinearForm::Promoted& widened : form.widened) {
    Interval interval = of(widened.value, place);
    if (widened.asUnsigned) assume(interval.low >= 0);
  }
}

void LaunchBounds::assumeMultiple(Expr number, Value* divisor) {
  assume(((number / numberOf(divisor)).apply(Opcode::Floor) * numberOf(divisor)).equals(number));
}

bool LaunchBounds::assumeTwins(const analysis::Division& quotient, const analysis::Division& remainder) {
  if (quotient.isRemainder || !remainder.isRemainder || quotient.divisor != remainder.divisor) return false;
  if (quotient.dividend == remainder.dividend) return true;
  std::vector<analysis::Term> terms = linearizer_.expand(quotient.dividend).terms;
  auto kept = std::ranges::find_if(terms, [&](const analysis::Term& term) {
    return term.digit.value == remainder.dividend && term.factor == 1 && term.invariants.empty();
  });
  if (kept == terms.end()) return false;
  terms.erase(kept);
  for (const analysis::Term& term : terms) assumeMultiple(coefficient(term), quotient.divisor);
  return true;
}

Interval LaunchBounds::of(analysis::Digit digit, const Region& place) {
  if (digit.loop) return ofIterations(*digit.loop, place);
  return digit.value ? of(digit.value, place) : Interval{number(1), number(1)};
}

Interval LaunchBounds::of(Value* value, const Region& place) {
  if (auto found = known_.find({value, &place}); found != known_.end()) return found->second;
  Interval interval = unguarded(value, place);
  for (const analysis::Guard& guard : analysis::guardsAround(place)) {
    if (guard.value != value || linearizer_.isInvariant(value) || !linearizer_.isInvariant(guard.limit)) continue;
    Expr limit = numberOf(guard.limit);
    if (guard.isUpper && !guard.isSigned) {
      assume(limit >= 0);
      if (guard.limit->type() == value->type()) interval.low = max(interval.low, number(0));
    }
    if (guard.isUpper) {
      interval.high = min(interval.high, limit - guard.isStrict);
    } else if (guard.isSigned) {
      interval.low = max(interval.low, limit + guard.isStrict);
    }
  }
  known_.emplace(std::pair{value, &place}, interval);
  return interval;
}

Interval LaunchBounds::unguarded(Value* value, const Region& place) {
  if (linearizer_.isInvariant(value)) return {numberOf(value), numberOf(value)};
  if (value->isArgument()) return ofInduction(value, place);
  const Op& op = *value->op();
  if (op.is(Opcode::ThreadIdx) || op.is(Opcode::BlockIdx)) {
    unsigned first = op.is(Opcode::BlockIdx) ? launch_operand::Grid : launch_operand::Block;
    return {number(0), numberOf(launch_.operand(first + op.attributes.axis)) - 1};
  }
  if (auto division = analysis::divisionOf(value, linearizer_)) {
    Interval dividend = of(division->dividend, place);
    Expr divisor = numberOf(division->divisor);
    assume((dividend.low >= 0) & (divisor > 0));
    if (division->isRemainder) return {number(0), min(divisor - 1, dividend.high)};
    return {number(0), (dividend.high / divisor).apply(Opcode::Floor)};
  }
  if (op.is(Opcode::SMin) || op.is(Opcode::SMax)) {
    Interval a = of(op.operand(0), place), b = of(op.operand(1), place);
    auto pick = op.is(Opcode::SMin) ? min : max;
    return {pick(a.low, b.low), pick(a.high, b.high)};
  }
  analysis::LinearForm form = linearizer_.expand(value);
  if (form.terms.size() == 1 && form.terms[0].digit.value == value) return ofUnknown(value->type());
  Interval interval = ofSum(form, place);
  assumeWithin(interval, value->type());
  return interval;
}

Interval LaunchBounds::ofSum(const analysis::LinearForm& form, const Region& place) {
  assumeNoWrap(form, place);
  Interval sum{number(0), number(0)};
  for (const analysis::Term& term : form.terms) {
    Interval digit = of(term.digit, place);
    Expr scale = coefficient(term);
    Expr a = digit.low.apply(Opcode::ZeroWinsMul, scale), b = digit.high.apply(Opcode::ZeroWinsMul, scale);
    sum = {sum.low + min(a, b), sum.high + max(a, b)};
  }
  if (form.base) assumeWithin(sum, Type::I64);  // an address wraps too
  return sum;
}

Interval LaunchBounds::ofInduction(Value* value, const Region& place) {
  auto induction = analysis::inductionOf(value);
  if (!induction || !linearizer_.isInvariant(induction->step)) return ofUnknown(value->type());
  Op& loop = induction->carried.loop;
  auto limit = analysis::limitOf(loop);
  if (!limit || limit->counter.carried.argument() != value) {
    Interval interval = ofSum(linearizer_.expand(value), place);
    if (induction->mayWrap) assumeWithin(interval, value->type());
    Interval limits = ofType(value->type());
    return {max(interval.low, limits.low), min(interval.high, limits.high)};
  }

  Interval first = of(induction->carried.initial(), place), last = of(limit->limit, place);
  Expr step = numberOf(induction->step) * static_cast<double>(induction->scale);
  double gap = !limit->isInclusive;
  Interval interval = limit->countsDown ? Interval{min(first.low, last.low + gap), first.high}
                                        : Interval{first.low, max(first.high, last.high - gap)};
  assume(limit->countsDown ? step < 0 : step > 0);
  Interval next{interval.low + step, interval.high + step};
  if (induction->mayWrap) assumeWithin(next, value->type());
  if (!limit->isSigned) assume((next.low >= 0) & (last.low >= 0));
  return interval;
}

Interval LaunchBounds::ofIterations(Op& loop, const Region& place) {
  auto limit = analysis::limitOf(loop);
  if (!limit || !linearizer_.isInvariant(limit->counter.step)) {
    areInformative_ = false;
    return {number(0), number(kInfinity)};
  }
  // Not narrowed by guards on the counter itself, which say nothing of how many iterations came before.
  Interval counter = ofInduction(limit->counter.carried.argument(), place);
  Expr stride = numberOf(limit->counter.step).apply(Opcode::FAbs);
  return {number(0), ((counter.high - counter.low) / stride).apply(Opcode::Floor)};
}

Value* emitTest(Op& launch, const std::vector<analysis::Condition>& conditions) {
  using analysis::Condition, analysis::Formula;
  analysis::Linearizer linearizer(launch, {});
  LaunchBounds host(launch, linearizer);
  std::map<const Formula*, Expr> emitted;
  std::function<Expr(const Formula*)> emit = [&](const Formula* formula) {
    if (auto found = emitted.find(formula); found != emitted.end()) return found->second;
    if (!formula->x) return formula->size ? host.numberOf(formula->size) : host.number(formula->least);
    Expr x = emit(formula->x), y = emit(formula->y);
    return emitted.emplace(formula, x.apply(formula->opcode, y)).first->second;
  };
  for (const auto& [kind, formula, limit] : conditions)
    host.assume(kind == Condition::Kind::AtMost ? emit(formula) <= limit : emit(formula) >= limit);
  return host.assumptions();
}

}  // namespace unweave::rewrite
