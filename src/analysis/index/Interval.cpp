#include "analysis/index/Interval.h"

#include <bit>

#include "analysis/index/FloatInterval.h"
#include "ir/Evaluate.h"

namespace unweave::analysis {

using namespace ir;
using enum Opcode;

namespace {

/// An interval of whole numbers, which do not wrap.
struct Span {
  Wide low, high;

  Span(Wide low, Wide high) : low(low), high(high) {}
  Span(Interval interval) : low(interval.low), high(interval.high) {}

  bool isWithin(Span other) const { return other.low <= low && high <= other.high; }
};

Wide periodOf(Type type) { return Wide{1} << bitWidth(type); }
Span spanning(std::initializer_list<Wide> ends) { return {std::min(ends), std::max(ends)}; }
Interval wrapped(Span span, Type type) { return analysis::wrapped(span.low, span.high, type); }

Span asUnsigned(Interval a, Type type) {
  Wide period = periodOf(type);
  return a.low >= 0 ? Span(a) : a.high < 0 ? Span(a.low + period, a.high + period) : Span(0, period - 1);
}

bool isUnsigned(Opcode opcode) {
  return opcode == UDiv || opcode == URem || opcode == LShr || opcode == UMin || opcode == UMax || opcode == ULt ||
         opcode == ULe || opcode == ZExt;
}

/// An operand as the operation reads it.
Span viewOf(const Op& op, size_t index, Interval operand) {
  return isUnsigned(op.opcode()) ? asUnsigned(operand, op.operand(index)->type()) : Span(operand);
}

Wide floorDivide(Wide a, Wide positive) { return a / positive - (a % positive < 0); }
Wide ceilDivide(Wide a, Wide positive) { return -floorDivide(-a, positive); }
/// The least number of all ones that is no less than `number`.
Wide filled(Wide number) { return (Wide{1} << std::bit_width(static_cast<uint64_t>(number))) - 1; }

Span product(Span a, Span b) { return spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high}); }

std::optional<Span> powersOfTwo(Span exponent, Type type) {
  if (!exponent.isWithin({0, bitWidth(type) - 1})) return std::nullopt;
  return Span(Wide{1} << exponent.low, Wide{1} << exponent.high);
}

Span remainder(Span a, Span positive) {
  if (a.low >= 0 && a.high < positive.low) return a;
  if (a.low >= 0 && positive.low == positive.high && a.low / positive.low == a.high / positive.low)
    return {a.low % positive.low, a.high % positive.low};
  return {a.low < 0 ? std::max(a.low, 1 - positive.high) : 0, std::clamp<Wide>(a.high, 0, positive.high - 1)};
}

std::optional<Span> masked(Span a, Span mask) {
  if (mask.low == mask.high && mask.low >= 0 && mask.low == filled(mask.low) && a.low >= 0)
    return remainder(a, {mask.low + 1, mask.low + 1});
  // It rounds down to a multiple of a power of two.
  if (mask.low == mask.high && mask.low < 0 && ~mask.low == filled(~mask.low))
    return Span(a.low & mask.low, a.high & mask.low);
  if (a.low < 0 && mask.low < 0) return std::nullopt;
  return Span(0, a.low < 0 ? mask.high : mask.low < 0 ? a.high : std::min(a.high, mask.high));
}

/// The result before it wraps.
std::optional<Span> arithmetic(const Op& op, Span a, Span b) {
  Type type = op.operand(0)->type();
  switch (op.opcode()) {
    case Add: return Span(a.low + b.low, a.high + b.high);
    case Sub: return Span(a.low - b.high, a.high - b.low);
    case Mul: return product(a, b);
    case PtrAdd: {
      Span step = product(b, {op.attributes.scale, op.attributes.scale});
      return Span(a.low + step.low, a.high + step.high);
    }
    case Shl:
      if (auto factor = powersOfTwo(b, type)) return product(a, *factor);
      return std::nullopt;
    case LShr:
    case AShr:
      if (!powersOfTwo(b, type)) b = {std::clamp<Wide>(b.low, 0, bitWidth(type)), bitWidth(type)};
      return spanning({a.low >> b.low, a.low >> b.high, a.high >> b.low, a.high >> b.high});
    case SDiv:
    case UDiv:
      if (b.low <= 0) return std::nullopt;
      return spanning({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
    case SRem:
    case URem: return b.low > 0 ? std::optional(remainder(a, b)) : std::nullopt;
    case And: return a.low == a.high ? masked(b, a) : masked(a, b);
    case Or:
    case Xor:
      if (a.low < 0 || b.low < 0) return std::nullopt;
      return Span(op.is(Or) ? std::max(a.low, b.low) : 0, std::min(a.high + b.high, filled(std::max(a.high, b.high))));
    case SMin:
    case UMin: return Span(std::min(a.low, b.low), std::min(a.high, b.high));
    case SMax:
    case UMax: return Span(std::max(a.low, b.low), std::max(a.high, b.high));
    case Not: return Span(~a.high, ~a.low);
    case PopCount:
    case LeadingZeros: return Span(0, bitWidth(type));
    case Trunc:
    case ZExt:
    case SExt: return a;
    default: return std::nullopt;
  }
}

Interval truth(bool isCertain, bool isImpossible) { return {isCertain, !isImpossible}; }

Interval comparison(Opcode opcode, Span a, Span b) {
  bool areEqual = a.low == b.high && b.low == a.high, areApart = a.high < b.low || b.high < a.low;
  switch (opcode) {
    case Eq: return truth(areEqual, areApart);
    case Ne: return truth(areApart, areEqual);
    case SLt:
    case ULt: return truth(a.high < b.low, a.low >= b.high);
    default: return truth(a.high <= b.low, a.low > b.high);
  }
}

/// Of an operation on Bools.
Interval logic(const Op& op, Interval a, Interval b) {
  switch (op.opcode()) {
    case And: return {a.low & b.low, a.high & b.high};
    case Or: return {a.low | b.low, a.high | b.high};
    case ZExt: return {0, 1};
    case SExt: return {-1, 0};
    default: return Interval::of(op.result()->type());
  }
}

void narrowLogic(const Op& op, Interval result, Interval& a, Interval& b) {
  if (!result.isExact()) return;
  if (op.is(Not)) a = a & Interval::exactly(!result.low);
  if (!op.is(And) && !op.is(Or)) return;
  // Unless an operand decides the result, both are the same as it.
  int64_t neutral = op.is(And);
  bool isNeutral = result.is(neutral), narrowsA = isNeutral || b.is(neutral), narrowsB = isNeutral || a.is(neutral);
  if (narrowsA) a = a & result;
  if (narrowsB) b = b & result;
}

Span without(Span a, Span b) {
  return b.low != b.high ? a : Span(a.low + (a.low == b.low), a.high - (a.high == b.low));
}

std::pair<Span, Span> ordered(Span a, Span b, bool isStrict) {
  return {{a.low, b.high - isStrict}, {a.low + isStrict, b.high}};
}

std::pair<Span, Span> operandsOfComparison(Opcode opcode, bool holds, Span a, Span b) {
  if (opcode == Eq || opcode == Ne)
    return holds == (opcode == Eq) ? std::pair(b, a) : std::pair(without(a, b), without(b, a));
  bool isStrict = opcode == SLt || opcode == ULt;
  if (holds) return ordered(a, b, isStrict);
  auto [lesser, greater] = ordered(b, a, !isStrict);
  return {greater, lesser};
}

Span quotient(Span product, Span factor, Span otherwise) {
  if (factor.low != factor.high || factor.low <= 0) return otherwise;
  return {ceilDivide(product.low, factor.low), floorDivide(product.high, factor.low)};
}

/// Of arithmetic that does not wrap.
std::pair<Span, Span> operandsOfArithmetic(const Op& op, Span result, Span a, Span b) {
  Type type = op.operand(0)->type();
  switch (op.opcode()) {
    case Add: return {{result.low - b.high, result.high - b.low}, {result.low - a.high, result.high - a.low}};
    case Sub: return {{result.low + b.low, result.high + b.high}, {a.low - result.high, a.high - result.low}};
    case Mul: return {quotient(result, b, a), quotient(result, a, b)};
    case Shl: return {quotient(result, *powersOfTwo(b, type), a), b};
    case LShr:
    case AShr:
    case SDiv:
    case UDiv: {
      std::optional<Span> divisor = op.is(LShr) || op.is(AShr) ? powersOfTwo(b, type) : b;
      if (!divisor || a.low < 0 || result.low < 0) return {a, b};
      return {{result.low * divisor->low, (result.high + 1) * divisor->high - 1}, b};
    }
    case SMin:
    case UMin: return {{result.low, a.high}, {result.low, b.high}};
    case SMax:
    case UMax: return {{a.low, result.high}, {b.low, result.high}};
    case Trunc:
    case ZExt:
    case SExt: return {result, result};
    default: return {a, b};
  }
}

void narrow(Interval& operand, Span view, Span allowed, Type type) {
  Span both(std::max(view.low, allowed.low), std::min(view.high, allowed.high));
  operand = both.low > both.high ? Interval{} : operand & wrapped(both, type);
}

}  // namespace

Interval Interval::of(Type type) {
  if (type == Type::Bool) return {0, 1};
  auto most = static_cast<int64_t>(periodOf(type) / 2 - 1);
  return {-most - 1, most};
}

Interval Interval::of(Bits bits, Type type) {
  if (isFloat(type)) return exactly(rankOf(bits, type));
  return exactly(type == Type::Bool ? static_cast<int64_t>(bits & 1) : asSigned(bits, type));
}

Interval wrapped(Wide low, Wide high, Type type) {
  Interval all = Interval::of(type);
  Wide turns = (low - all.low) >> bitWidth(type);
  if (turns != (high - all.low) >> bitWidth(type)) return all;
  Wide shift = turns * periodOf(type);
  return {static_cast<int64_t>(low - shift), static_cast<int64_t>(high - shift)};
}

Interval resultOf(const Op& op, std::span<const Interval> operands) {
  Type type = op.result()->type(), from = op.operand(0)->type();
  if (isFloat(from) || isFloat(type)) return resultWithFloats(op, operands);
  if (std::ranges::all_of(operands, &Interval::isExact)) {
    std::array<Bits, 3> bits = {};
    for (size_t i = 0; i < operands.size(); ++i) bits[i] = truncated(operands[i].low, op.operand(i)->type());
    return Interval::of(evaluate(op, std::span(bits).first(operands.size())), type);
  }
  if (from == Type::Bool) return logic(op, operands.front(), operands.back());
  Span a = viewOf(op, 0, operands.front()), b = viewOf(op, operands.size() - 1, operands.back());
  if (op.info().shape == Shape::IntCompare) return comparison(op.opcode(), a, b);
  std::optional<Span> result = arithmetic(op, a, b);
  return result ? wrapped(*result, type) : Interval::of(type);
}

bool mayWrap(const Op& op, Interval a, Interval b) {
  return !arithmetic(op, a, b)->isWithin(Interval::of(op.result()->type()));
}

Interval resultUnlessWrapped(const Op& op, Interval a, Interval b) {
  Interval all = Interval::of(op.result()->type());
  Span whole = *arithmetic(op, a, b);
  auto clamped = [&](Wide end) { return static_cast<int64_t>(std::clamp<Wide>(end, all.low, all.high)); };
  return {clamped(whole.low), clamped(whole.high)};
}

void narrowOperands(const Op& op, Interval result, std::span<Interval> operands) {
  Type type = op.result()->type(), from = op.operand(0)->type();
  if (from == Type::Bool) return narrowLogic(op, result, operands.front(), operands.back());
  if (isFloat(from)) return narrowFloats(op, result, operands);
  if (!isInteger(from) || !isInteger(type)) return;
  Span a = viewOf(op, 0, operands.front()), b = viewOf(op, operands.size() - 1, operands.back());
  std::pair allowed(a, b);
  if (op.info().shape == Shape::IntCompare) {
    if (result.isExact()) allowed = operandsOfComparison(op.opcode(), result.is(1), a, b);
  } else if (auto whole = arithmetic(op, a, b); whole && whole->isWithin(Interval::of(type))) {
    allowed = operandsOfArithmetic(op, result, a, b);
  }
  narrow(operands.front(), a, allowed.first, from);
  if (operands.size() == 2) narrow(operands.back(), b, allowed.second, from);
}

}  // namespace unweave::analysis
