// Interval arithmetic in which each end is a formula in the sizes of the launch. In
//
//   for (size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x; i < n; i += step)
//
// i lies from 0 to max((grid - 1) * block + block - 1, n - 1), on condition that n and step are not negative. A value
// that has no such range, because it was loaded or because it usually wraps, gets that of its type and no conditions.
//
// Formulas are evaluated in double precision. Rounding never takes a bound past an integer that a double can hold, so
// each range is also required to stay within 2^53.
#include "analysis/index/Ranges.h"

#include <algorithm>
#include <cmath>

namespace unweave::analysis {

using namespace ir;
using enum Opcode;

namespace {

constexpr double kLargestExact = 0x1p53;
constexpr double kMostBlocksAlongX = INT32_MAX, kMostBlocksAlongY = 65535, kMostThreads = 1024;
/// Protects the stack from a long chain of operations.
constexpr unsigned kDeepest = 200;

double halfRange(Type type) { return std::ldexp(1.0, static_cast<int>(bitWidth(type)) - 1); }

std::optional<double> powerOfTwo(const Value* exponent) {
  if (!exponent->isConstant() || exponent->bits() + 1 >= bitWidth(exponent->type()) || exponent->asInteger() < 0)
    return std::nullopt;
  return std::ldexp(1.0, static_cast<int>(exponent->bits()));
}

/// An invariant that is made in this way may well be negative, so it is not taken for a size.
bool isPolynomial(const Op& op) {
  return op.is(Add) || op.is(Sub) || op.is(Mul) || op.is(SExt) || op.is(ZExt) || op.is(BlockDim) || op.is(GridDim);
}

}  // namespace

Ranges::Ranges(Op& launch) : launch_(launch), linearizer_(launch, {}) {}

std::optional<Conditions> Ranges::within(Value* value, const Region& place, double least, double most) {
  if (const Op* cast = value->definedBy(SExt)) {
    double half = halfRange(cast->operand(0)->type());
    if (least <= -half && half - 1 <= most) return Conditions{};
  }
  Range range = of(value, place);
  if (!requireAtLeast(range, least) || !requireAtMost(range, most)) return std::nullopt;
  return range.conditions;
}

std::vector<Condition> Ranges::strongestOf(const Conditions& conditions) {
  std::vector<Condition> needed;
  for (const Condition& condition : conditions) {
    if (std::ranges::any_of(needed, [&](const Condition& other) { return implies(other, condition); })) continue;
    std::erase_if(needed, [&](const Condition& other) { return implies(condition, other); });
    needed.push_back(condition);
  }

  return needed;
}

bool Ranges::implies(const Condition& a, const Condition& b) {
  if (a.kind != b.kind || a.kind == Condition::Kind::Premise) return false;
  return a.kind == Condition::Kind::AtMost ? formulas_.excess(b.formula, a.formula) <= b.limit - a.limit
                                           : formulas_.excess(a.formula, b.formula) <= a.limit - b.limit;
}

Ranges::Range Ranges::of(Value* value, const Region& place) {
  if (depth_ == kDeepest) return ofType(value->type());
  // A value that depends on itself, round a loop, finds this first entry.
  auto [entry, isNew] = known_.try_emplace({value, &place}, ofType(value->type()));
  if (!isNew) return entry->second;
  ++depth_;
  Range range = unguarded(value, place).value_or(entry->second);
  if (!isInvariant(value))
    for (const Guard& guard : guardsAround(place))
      if (guard.value == value && isInvariant(guard.limit)) range = guarded(std::move(range), guard, place);
  --depth_;
  return entry->second = range;
}

Ranges::Range Ranges::guarded(Range range, const Guard& guard, const Region& place) {
  Range limit = of(guard.limit, place);
  if (std::isinf(limit.high->usual) || (!guard.isSigned && !requireAtLeast(limit, 0))) return range;
  if (!guard.isUpper) {
    if (!guard.isSigned && range.low->least < 0) return range;
    return between(formulas_.max(range.low, formulas_.add(limit.low, guard.isStrict)), range.high, range, limit);
  }
  if (!guard.isSigned && guard.limit->type() == guard.value->type())
    range.low = formulas_.max(range.low, formulas_.constant(0));
  return between(range.low, formulas_.min(range.high, formulas_.add(limit.high, -guard.isStrict)), range, limit);
}

Ranges::MaybeRange Ranges::unguarded(Value* value, const Region& place) {
  if (value->isLiteral()) return withoutWrap(exactly(static_cast<double>(value->asInteger())), value->type());
  Op* op = value->op();
  if (isInvariant(value) && !(op && isPolynomial(*op))) {
    if (value->type() == Type::Bool) return std::nullopt;
    return withoutWrap(ofSize(value), value->type());
  }
  if (!op) return ofArgument({*value->region()->parentOp(), value->index()});

  auto yielded = [&](const Region& region, size_t index) { return of(region.yield().operand(index), region); };
  size_t index = value->index();
  switch (op->opcode()) {
    case ThreadIdx:
    case BlockIdx:
    case BlockDim:
    case GridDim: return ofCoordinate(*op);
    case If: return either(yielded(op->region(0), index), yielded(op->region(1), index));
    case Loop: return either(of(op->operand(index + 1), op->parent()), yielded(op->region(), index + 1));
    // What holds at `place` need not hold for the other threads.
    case InStepMax: return of(op->operand(0), op->parent());
    case Pop:
      for (const Op* push : op->operand(0)->users())
        if (push->is(Push)) return of(push->operand(index + 1), push->parent());
      return std::nullopt;
    default: break;
  }
  MaybeRange range = ofArithmetic(*op, place);
  return range ? withoutWrap(std::move(*range), value->type()) : range;
}

Ranges::MaybeRange Ranges::ofArithmetic(const Op& op, const Region& place) {
  auto operand = [&](size_t index) { return of(op.operand(index), place); };
  switch (op.opcode()) {
    case Add: return sum(operand(0), operand(1));
    case Sub: return sum(operand(0), product(operand(1), exactly(-1)));
    case Mul: return product(operand(0), operand(1));
    case Shl:
      if (auto factor = powerOfTwo(op.operand(1))) return product(operand(0), exactly(*factor));
      return std::nullopt;
    case Select: return either(operand(1), operand(2));
    case Trunc:
    case SExt: return operand(0);
    case ZExt:
      if (Range range = operand(0); requireAtLeast(range, 0)) return range;
      return sum(ofType(op.operand(0)->type()), exactly(halfRange(op.operand(0)->type())));
    case And:
      for (size_t side : {1, 0})
        if (Range mask = operand(side); requireAtLeast(mask, 0)) return either(mask, exactly(0));
      return std::nullopt;
    case Or:
    case Xor:
      if (Range a = operand(0), b = operand(1); requireAtLeast(a, 0) && requireAtLeast(b, 0))
        return either(sum(a, b), exactly(0));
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

Ranges::MaybeRange Ranges::ofDivision(const Op& op, const Region& place) {
  bool isShift = op.is(LShr) || op.is(AShr), isRemainder = op.is(SRem) || op.is(URem);
  if (!isShift && !isRemainder && !op.is(SDiv) && !op.is(UDiv)) return std::nullopt;
  Range divisor = isShift ? exactly(powerOfTwo(op.operand(1)).value_or(1)) : of(op.operand(1), place);
  if (!requireAtLeast(divisor, 1)) return std::nullopt;
  if (isRemainder) {
    // Whatever the dividend, which is often wide on purpose.
    const Formula* high = formulas_.add(divisor.high, -1);
    return Range{op.is(URem) ? formulas_.constant(0) : formulas_.negate(high), high, divisor.conditions};
  }
  Range dividend = of(op.operand(0), place);
  bool isUnsigned = op.is(UDiv) || op.is(LShr);
  if (isUnsigned && !requireAtLeast(dividend, 0)) return std::nullopt;
  const Formula* zero = formulas_.constant(0);
  return between(isUnsigned ? zero : formulas_.min(dividend.low, zero), formulas_.divide(dividend.high, divisor.low),
                 dividend, divisor);
}

Ranges::MaybeRange Ranges::ofArgument(Carried carried) {
  Region& body = carried.loop.region();
  auto induction = inductionOf(carried);
  if (!induction) return either(of(carried.initial(), body), of(carried.next(), body));
  auto limit = limitOf(carried.loop);
  MaybeRange counter = limit ? ofCounter(*limit) : std::nullopt;
  if (!counter || limit->counter.carried.index == carried.index) return counter;

  Range stride = product(ofStep(limit->counter), exactly(limit->countsDown ? -1 : 1));
  if (!requireAtLeast(stride, 1)) return std::nullopt;
  const Formula* span = formulas_.add(counter->high, formulas_.negate(counter->low));
  Range iteration = between(formulas_.constant(0), formulas_.divide(span, stride.low), *counter, stride);
  return withoutWrap(sum(of(carried.initial(), body), product(iteration, ofStep(*induction))),
                     carried.argument()->type());
}

Ranges::MaybeRange Ranges::ofCounter(const LoopLimit& limit) {
  Carried carried = limit.counter.carried;
  Range first = of(carried.initial(), carried.loop.region()), last = of(limit.limit, carried.loop.region());
  Range step = ofStep(limit.counter);
  if (!(limit.countsDown ? requireAtMost(step, 0) : requireAtLeast(step, 0))) return std::nullopt;
  if (!limit.isSigned && !requireAtLeast(last, 0)) return std::nullopt;
  double gap = !limit.isInclusive;
  Range counter = limit.countsDown
                      ? between(formulas_.min(first.low, formulas_.add(last.low, gap)), first.high, first, last)
                      : between(first.low, formulas_.max(first.high, formulas_.add(last.high, -gap)), first, last);
  MaybeRange next = withoutWrap(sum(counter, step), carried.argument()->type());
  if (!next || (!limit.isSigned && !requireAtLeast(*next, 0))) return std::nullopt;
  return Range{counter.low, counter.high, next->conditions};
}

Ranges::Range Ranges::ofStep(const Induction& induction) {
  return product(of(induction.step, induction.carried.loop.region()), exactly(static_cast<double>(induction.scale)));
}

Ranges::Range Ranges::ofCoordinate(const Op& op) {
  bool isOfGrid = op.is(BlockIdx) || op.is(GridDim);
  int64_t axis = op.attributes.axis;
  const Formula* extent =
      formulas_.size(launch_.operand((isOfGrid ? launch_operand::Grid : launch_operand::Block) + axis), 1,
                     !isOfGrid   ? kMostThreads
                     : axis == 0 ? kMostBlocksAlongX
                                 : kMostBlocksAlongY);
  if (op.is(BlockDim) || op.is(GridDim)) return {extent, extent};
  return {formulas_.constant(0), formulas_.add(extent, -1)};
}

Ranges::Range Ranges::ofSize(Value* value) {
  const Formula* size = formulas_.size(value, 0, halfRange(value->type()) - 1);
  return {size, size, {{Condition::Kind::Premise, size, 0}}};
}

Ranges::Range Ranges::ofType(Type type) {
  double half = halfRange(type);
  if (bitWidth(type) < 32) return {formulas_.constant(-half), formulas_.constant(half - 1)};
  return {formulas_.extreme(-half), formulas_.extreme(half - 1)};
}

Ranges::Range Ranges::between(const Formula* low, const Formula* high, const Range& a, const Range& b) {
  Range range{low, high, a.conditions};
  range.conditions.insert(b.conditions.begin(), b.conditions.end());
  return range;
}

Ranges::Range Ranges::exactly(double value) { return {formulas_.constant(value), formulas_.constant(value)}; }

Ranges::Range Ranges::either(const Range& a, const Range& b) {
  return between(formulas_.min(a.low, b.low), formulas_.max(a.high, b.high), a, b);
}

Ranges::Range Ranges::sum(const Range& a, const Range& b) {
  return between(formulas_.add(a.low, b.low), formulas_.add(a.high, b.high), a, b);
}

Ranges::Range Ranges::product(const Range& a, const Range& b) {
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

bool Ranges::requireAtLeast(Range& range, double least) {
  if (range.low->least >= least) return true;
  if (range.low->usual < least || range.low->most < least || std::isinf(range.low->usual)) return false;
  range.conditions.insert({Condition::Kind::AtLeast, range.low, least});
  return true;
}

bool Ranges::requireAtMost(Range& range, double most) {
  if (range.high->most <= most) return true;
  if (range.high->usual > most || range.high->least > most || std::isinf(range.high->usual)) return false;
  range.conditions.insert({Condition::Kind::AtMost, range.high, most});
  return true;
}

Ranges::MaybeRange Ranges::withoutWrap(Range range, Type type) {
  double half = std::min(halfRange(type), kLargestExact);
  if (!requireAtLeast(range, type == Type::I64 ? 1 - half : -half) || !requireAtMost(range, half - 1))
    return std::nullopt;
  return range;
}

}  // namespace unweave::analysis
