// Interval arithmetic in which each end is a formula in the sizes of the launch. In
//
//   for (size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x; i < n; i += step)
//
// i lies from 0 to max(grid * block - 1, n - 1), on condition that n and step are not negative. A value that has no
// such range, because it was loaded or because it wraps, gets that of its type and no conditions. Of what varies, only
// an induction is trusted to keep a promise not to wrap.
//
// Formulas are evaluated in double precision. Rounding never takes a bound past an integer that a double can hold, so
// each sum and product is also required to stay within 2^53, and no other range may lie wholly beyond it.
#include "analysis/index/Bounds.h"

#include <algorithm>
#include <cmath>

#include "analysis/control/Slice.h"

namespace unweave::analysis {

using namespace ir;
using enum Opcode;

namespace {

/// Protects the stack from a long chain of operations.
constexpr unsigned kDeepest = 200;

double halfRange(Type type) { return std::ldexp(1.0, static_cast<int>(bitWidth(type)) - 1); }

/// An invariant that is made in this way may well be negative, so it is not taken for a usual size.
bool isPolynomial(const Op& op) { return op.is(Add) || op.is(Sub) || op.is(Mul) || op.is(SExt) || op.is(ZExt); }

/// With the conditions of both `a` and `b`.
Range between(const Formula* low, const Formula* high, const Range& a, const Range& b) {
  Range range{low, high, a.conditions};
  range.conditions.insert(b.conditions.begin(), b.conditions.end());
  return range;
}

/// Two ends beyond 2^53 could be rounded to one number, however far apart they are.
void keepEndsApart(Range& range) {
  using enum Condition::Kind;
  auto& [low, high, conditions] = range;
  if (std::min(low->most, high->most) > kLargestExact && !conditions.contains({AtMost, high, kLargestExact}))
    conditions.insert({AtMost, low, kLargestExact});
  if (std::max(low->least, high->least) < -kLargestExact && !conditions.contains({AtLeast, low, -kLargestExact}))
    conditions.insert({AtLeast, high, -kLargestExact});
}

}  // namespace

Range Bounds::of(Value* value, const Region& place) {
  areQuasiAffine_ &= depth_ < kDeepest && isQuasiAffine(value);
  if (depth_ == kDeepest) return ofUnknown(value);
  // A value that depends on itself, round a loop, finds this first entry.
  auto [entry, isNew] = known_.try_emplace({value, &place}, ofUnknown(value));
  if (!isNew) return entry->second;
  ++depth_;
  MaybeRange computed = unguarded(value, place);
  areQuasiAffine_ &= computed.has_value();
  Range range = std::move(computed).value_or(entry->second);
  if (!invariants_.contains(value)) {
    for (const Guard& guard : guardsAround(place))
      if (guard.value == value && invariants_.contains(guard.limit)) range = guarded(std::move(range), guard, place);
    // Usual sizes are all below 2^53.
    if (sizes_ == Sizes::Any && value->type() == Type::I64) keepEndsApart(range);
  }
  --depth_;
  return entry->second = range;
}

Range Bounds::of(Atom digit, const Region& place) {
  if (!digit.loop) return digit.value ? of(digit.value, place) : exactly(1);
  return ofIterations(*digit.loop, place).value_or(Range{formulas_.constant(0), ofType(Type::I64).high});
}

Range Bounds::of(const std::vector<Term>& terms, const Region& place) {
  Range total = exactly(0);
  for (const Term& term : terms) {
    Range sizes = exactly(1);
    for (Value* size : term.sizes) sizes = product(sizes, of(size, place));
    total = sum(total, product(product(of(term.digit, place), sizes), exactly(static_cast<double>(term.factor))));
  }
  return total;
}

std::optional<Conditions> Bounds::within(Value* value, const Region& place, double least, double most) {
  if (const Op* cast = value->definedBy(SExt)) {
    double half = halfRange(cast->operand(0)->type());
    if (least <= -half && half - 1 <= most) return Conditions{};
  }
  Range range = of(value, place);
  if (!requireAtLeast(range, least) || !requireAtMost(range, most)) return std::nullopt;
  return range.conditions;
}

/// The rule for each such step gives nothing unless it is exact.
std::optional<Conditions> Bounds::whenExact(Value* step, const Region& place) {
  MaybeRange range = unguarded(step, place);
  areQuasiAffine_ &= range.has_value();
  return range ? std::optional(range->conditions) : std::nullopt;
}

bool Bounds::isQuasiAffine(const Value* value) const {
  auto isSize = [&](const Value* operand) { return invariants_.contains(operand); };
  if (isSize(value)) return true;
  if (bitWidth(value->type()) < 32) return false;
  if (auto induction = inductionOf(value)) return isSize(induction->step);
  const Op* op = value->op();
  if (!op) return false;
  if (op->is(Mul)) return std::ranges::any_of(op->operands(), isSize);
  constexpr Opcode kOthers[] = {Add, Sub, Shl, Trunc, SExt, ZExt, SMin, SMax, ThreadIdx, BlockIdx};
  return std::ranges::count(kOthers, op->opcode()) != 0 || invariants_.divisionOf(value);
}

Range Bounds::guarded(Range range, const Guard& guard, const Region& place) {
  Range limit = of(guard.limit, place);
  if (std::isinf(limit.high->usual)) return range;
  if (!guard.isUpper) {
    if (!guard.isSigned && range.low->least < 0) return range;
    return between(formulas_.max(range.low, formulas_.add(limit.low, guard.isStrict)), range.high, range, limit);
  }
  if (!guard.isSigned && !requireAtLeast(limit, 0)) return range;
  if (!guard.isSigned && guard.limit->type() == guard.value->type())
    range.low = formulas_.max(range.low, formulas_.constant(0));
  return between(range.low, formulas_.min(range.high, formulas_.add(limit.high, -guard.isStrict)), range, limit);
}

Bounds::MaybeRange Bounds::unguarded(Value* value, const Region& place) {
  Op* op = value->op();
  if (op && isCoordinate(*op)) return ofCoordinate(*op);
  if (invariants_.contains(value) && !(sizes_ == Sizes::Usual && op && isPolynomial(*op))) {
    MaybeRange range = ofInvariant(value, place);
    return range && sizes_ == Sizes::Usual ? withoutWrap(std::move(*range), value->type()) : range;
  }
  if (!op) return ofArgument({*value->region()->parentOp(), value->index()}, place);

  auto yielded = [&](const Region& region, size_t index) { return of(region.yield().operand(index), region); };
  size_t index = value->index();
  switch (op->opcode()) {
    case If: return either(yielded(op->region(0), index), yielded(op->region(1), index));
    case Loop: return either(of(op->operand(index + 1), op->parent()), yielded(op->region(), index + 1));
    // What holds at `place` need not hold for the other threads.
    case InStepMax: return of(op->operand(0), op->parent());
    case Pop:
      if (const Op* push = pushFor(*op)) return of(push->operand(index + 1), push->parent());
      return std::nullopt;
    default: return ofArithmetic(*op, place);
  }
}

Bounds::MaybeRange Bounds::ofInvariant(Value* value, const Region& place) {
  if (value->isLiteral()) return exactly(static_cast<double>(value->asInteger()));
  if (value->type() == Type::Bool) return std::nullopt;
  Interval limits = constants_.of(value);
  if (const Op* cast = value->op(); cast && (cast->is(SExt) || cast->is(ZExt) || cast->is(Trunc))) {
    Value* source = cast->operand(0);
    if (source->type() != Type::Bool && constants_.of(source) == limits) return of(source, place);
  }
  bool needsPremise = sizes_ == Sizes::Usual && limits.low < 0;
  const Formula* size = formulas_.size(value, needsPremise ? Interval{0, std::max<int64_t>(limits.high, 0)} : limits);
  return Range{size, size, needsPremise ? Conditions{{Condition::Kind::Premise, size, 0}} : Conditions{}};
}

Bounds::MaybeRange Bounds::ofArithmetic(const Op& op, const Region& place) {
  auto operand = [&](size_t index) { return of(op.operand(index), place); };
  Type type = op.result()->type();
  switch (op.opcode()) {
    case Add: return withoutWrap(sum(operand(0), operand(1)), type);
    case Sub: return withoutWrap(sum(operand(0), product(operand(1), exactly(-1))), type);
    case Mul: return withoutWrap(product(operand(0), operand(1)), type);
    case Shl:
      if (!op.operand(1)->isConstant() || op.operand(1)->bits() >= bitWidth(type) - 1) return std::nullopt;
      return withoutWrap(product(operand(0), exactly(std::exp2(op.operand(1)->bits()))), type);
    case Trunc: return withoutWrap(operand(0), type);
    case SExt: return operand(0);
    case ZExt:
      if (Range range = operand(0); requireAtLeast(range, 0)) return range;
      return std::nullopt;
    case Select: return either(operand(1), operand(2));
    case And:
      if (divisionOf(op.result())) return ofDivision(op, place);
      for (size_t side : {1, 0})
        if (Range mask = operand(side); requireAtLeast(mask, 0)) return either(mask, exactly(0));
      return std::nullopt;
    case Or:
    case Xor:
      if (Range a = operand(0), b = operand(1); requireAtLeast(a, 0) && requireAtLeast(b, 0))
        return withoutWrap(either(sum(a, b), exactly(0)), type);
      return std::nullopt;
    case SMin:
    case SMax:
    case UMin:
    case UMax: {
      Range a = operand(0), b = operand(1);
      if ((op.is(UMin) || op.is(UMax)) && !(requireAtLeast(a, 0) && requireAtLeast(b, 0))) return either(a, b);
      if (op.is(SMin) || op.is(UMin)) return between(formulas_.min(a.low, b.low), formulas_.min(a.high, b.high), a, b);
      return between(formulas_.max(a.low, b.low), formulas_.max(a.high, b.high), a, b);
    }
    default: return ofDivision(op, place);
  }
}

Bounds::MaybeRange Bounds::ofDivision(const Op& op, const Region& place) {
  std::optional<Division> division = divisionOf(op.result());
  if (!division && !op.is(LShr) && !op.is(AShr)) return std::nullopt;
  // Any other shift divides by 1 or more.
  Range divisor = division ? of(division->divisor, place) : exactly(1);
  if (!requireAtLeast(divisor, 1)) return std::nullopt;
  const Formula *zero = formulas_.constant(0), *largest = formulas_.add(divisor.high, -1);
  if (division && division->isRemainder) {
    // A dividend is often wide on purpose, so a test for the usual sizes leaves it out.
    if (sizes_ == Sizes::Any)
      if (Range dividend = of(op.operand(0), place); requireAtLeast(dividend, 0))
        return between(zero, formulas_.min(largest, dividend.high), dividend, divisor);
    return Range{op.is(SRem) ? formulas_.negate(largest) : zero, largest, divisor.conditions};
  }
  Range dividend = of(op.operand(0), place);
  bool isUnsigned = op.is(UDiv) || op.is(LShr);
  if (isUnsigned && !requireAtLeast(dividend, 0)) return std::nullopt;
  return between(isUnsigned ? zero : formulas_.min(dividend.low, zero), formulas_.divide(dividend.high, divisor.low),
                 dividend, divisor);
}

Bounds::MaybeRange Bounds::ofArgument(Carried carried, const Region& place) {
  auto induction = inductionOf(carried);
  if (!induction) return either(of(carried.initial(), place), of(carried.next(), carried.loop.region()));
  if (auto limit = limitOf(carried.loop); limit && limit->counter.carried.index == carried.index)
    if (MaybeRange counter = ofCounter(*limit, place)) return counter;

  Type type = carried.argument()->type();
  Range iteration = of(Atom{.loop = &carried.loop}, place);
  Range range = sum(of(carried.initial(), place), product(iteration, ofStep(*induction, place)));
  if (induction->mayWrap) return withoutWrap(std::move(range), type);
  if (!std::isinf(iteration.high->usual)) return range;
  Range any = ofType(type);
  return between(formulas_.max(range.low, any.low), formulas_.min(range.high, any.high), range, any);
}

Bounds::MaybeRange Bounds::ofCounter(const LoopLimit& limit, const Region& place) {
  Carried carried = limit.counter.carried;
  Range first = of(carried.initial(), place), last = of(limit.limit, place), step = ofStep(limit.counter, place);
  if (!(limit.countsDown ? requireAtMost(step, 0) : requireAtLeast(step, 0))) return std::nullopt;
  if (!limit.isSigned && !requireAtLeast(last, 0)) return std::nullopt;
  double gap = !limit.isInclusive;
  Range counter = limit.countsDown
                      ? between(formulas_.min(first.low, formulas_.add(last.low, gap)), first.high, first, last)
                      : between(first.low, formulas_.max(first.high, formulas_.add(last.high, -gap)), first, last);
  MaybeRange next = sum(counter, step);
  if (limit.counter.mayWrap) next = withoutWrap(std::move(*next), carried.argument()->type());
  if (!next || (!limit.isSigned && !requireAtLeast(*next, 0))) return std::nullopt;
  counter.conditions = std::move(next->conditions);
  if (sizes_ == Sizes::Any && carried.argument()->type() == Type::I64) keepEndsApart(counter);
  return counter;
}

/// Not narrowed by guards on the counter itself, which say nothing of how many iterations came before.
Bounds::MaybeRange Bounds::ofIterations(Op& loop, const Region& place) {
  auto limit = limitOf(loop);
  if (MaybeRange counter = limit ? ofCounter(*limit, place) : std::nullopt) {
    areQuasiAffine_ &= invariants_.contains(limit->counter.step);
    const Formula* span = formulas_.subtract(counter->high, counter->low);
    Range stride = product(ofStep(limit->counter, place), exactly(limit->countsDown ? -1 : 1));
    if (requireAtLeast(stride, 1))
      return between(formulas_.constant(0), formulas_.divide(span, stride.low), *counter, stride);
  }
  areQuasiAffine_ = false;
  return std::nullopt;
}

Range Bounds::ofStep(const Induction& induction, const Region& place) {
  return product(of(induction.step, place), exactly(static_cast<double>(induction.scale)));
}

Range Bounds::ofCoordinate(const Op& op) {
  unsigned operand = extentOperandOf(op);
  const Formula* extent = formulas_.size(launch_.operand(operand), limitsOfExtent(operand));
  if (op.is(BlockDim) || op.is(GridDim)) return {extent, extent};
  return {formulas_.constant(0), formulas_.add(extent, -1)};
}

Range Bounds::ofType(Type type) {
  double half = halfRange(type);
  if (bitWidth(type) < 32) return {formulas_.constant(-half), formulas_.constant(half - 1)};
  return {formulas_.extreme(-half), formulas_.extreme(half - 1)};
}

Range Bounds::ofUnknown(const Value* value) {
  const Op* cast = value->definedBy(ZExt);
  if (!cast) return ofType(value->type());
  return sum(ofType(cast->operand(0)->type()), exactly(halfRange(cast->operand(0)->type())));
}

Range Bounds::exactly(double value) { return {formulas_.constant(value), formulas_.constant(value)}; }

Range Bounds::either(const Range& a, const Range& b) {
  return between(formulas_.min(a.low, b.low), formulas_.max(a.high, b.high), a, b);
}

Range Bounds::sum(const Range& a, const Range& b) {
  return between(formulas_.add(a.low, b.low), formulas_.add(a.high, b.high), a, b);
}

Range Bounds::product(const Range& a, const Range& b) {
  Formulas& f = formulas_;
  if (b.low->least >= 0) {
    auto end = [&](const Formula* x, const Formula* ifPositive, const Formula* ifNegative, auto pick) {
      if (x->least >= 0 || x->most <= 0) return f.multiply(x, x->least >= 0 ? ifPositive : ifNegative);
      return (f.*pick)(f.multiply(x, ifPositive), f.multiply(x, ifNegative));
    };
    return between(end(a.low, b.low, b.high, &Formulas::min), end(a.high, b.high, b.low, &Formulas::max), a, b);
  }
  if (a.low->least >= 0) return product(b, a);
  if (b.low == b.high && b.high->most <= 0) return between(f.multiply(a.high, b.low), f.multiply(a.low, b.low), a, b);
  Range range = between(f.multiply(a.low, b.low), f.multiply(a.low, b.low), a, b);
  for (const Formula* corner : {f.multiply(a.low, b.high), f.multiply(a.high, b.low), f.multiply(a.high, b.high)})
    range = either(range, {corner, corner});
  return range;
}

bool Bounds::requireAtLeast(Range& range, double least) const {
  const Formula& low = *range.low;
  if (low.least >= least) return true;
  if (low.most < least || (sizes_ == Sizes::Usual && (low.usual < least || std::isinf(low.usual)))) return false;
  range.conditions.insert({Condition::Kind::AtLeast, &low, least});
  return true;
}

bool Bounds::requireAtMost(Range& range, double most) const {
  const Formula& high = *range.high;
  if (high.most <= most) return true;
  if (high.least > most || (sizes_ == Sizes::Usual && (high.usual > most || std::isinf(high.usual)))) return false;
  range.conditions.insert({Condition::Kind::AtMost, &high, most});
  return true;
}

Bounds::MaybeRange Bounds::withoutWrap(Range range, Type type) const {
  double most = std::min(halfRange(type) - 1, kLargestExact);
  if (!requireAtLeast(range, type == Type::I64 ? -most : -most - 1) || !requireAtMost(range, most)) return std::nullopt;
  return range;
}

}  // namespace unweave::analysis
