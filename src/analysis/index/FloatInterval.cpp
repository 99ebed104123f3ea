// An index often comes from a float that a guard or a clamp has bounded:
//
//   if (fminf(x, y) >= 0 && fmaxf(x, y) < n - 1) v[(int)x * n + (int)y]
//
// This guard lets x be a NaN, which converts to 0. So a NaN has a place in the order, between the two zeros. An
// interval of floats is then a plain set, as one of integers is, and the conversion keeps the order.
//
// While no operand changes its sign, arithmetic only rises or only falls with each, and so does its rounding. A result
// therefore lies between those at the corners: the ends of each operand, and the zeros and the NaN if it holds them.
#include "analysis/index/FloatInterval.h"

#include <cmath>

#include "ir/Evaluate.h"

namespace unweave::analysis {

using namespace ir;
using enum Opcode;

namespace {

constexpr int64_t kNan = 0;
constexpr Interval kZeros = {-1, 1};

Bits signOf(Type type) { return Bits{1} << (bitWidth(type) - 1); }
int64_t infinityOf(Type type) { return static_cast<int64_t>(floatBits(INFINITY, type)) + 1; }
bool holds(Interval interval, int64_t rank) { return interval.low <= rank && rank <= interval.high; }

/// Of a member of an interval, which may be an integer.
Bits bitsOf(int64_t member, Type type) {
  if (!isFloat(type)) return truncated(member, type);
  if (member == kNan) return floatBits(NAN, type);
  int64_t rank = std::clamp(member, -infinityOf(type), infinityOf(type));
  return rank < 0 ? signOf(type) | (-rank - 1) : rank - 1;
}

/// The zeros are equal, so what holds one of them at an end must hold both.
Interval withBothZeros(Interval interval) { return (interval & kZeros).isEmpty() ? interval : interval | kZeros; }

bool isMonotone(const Op& op) {
  constexpr std::array kOpcodes = {FAdd,   FSub, FMul,  FDiv, Fma, FNeg,      FAbs, FMin, FMax, Floor, Ceil,
                                   FTrunc, Rint, Round, FLt,  FLe, FloatCast, SToF, UToF, FToS, FToU};
  return std::ranges::count(kOpcodes, op.opcode()) != 0;
}

/// Near -1, an unsigned integer is at its largest.
std::vector<int64_t> cornersOf(Interval interval) {
  std::vector corners = {interval.low};
  for (int64_t member = kZeros.low; member <= kZeros.high; ++member)
    if (interval.low < member && member < interval.high) corners.push_back(member);
  if (!interval.isExact()) corners.push_back(interval.high);
  return corners;
}

Interval resultAtCorners(const Op& op, std::span<const Interval> operands) {
  std::array<std::vector<int64_t>, 3> corners;
  size_t combinations = 1;
  for (size_t i = 0; i < operands.size(); ++i) combinations *= (corners[i] = cornersOf(operands[i])).size();
  Type type = op.result()->type();
  Interval hull;
  for (size_t combination = 0; combination < combinations; ++combination) {
    std::array<Bits, 3> bits = {};
    bool isGivenNan = false;
    for (size_t i = 0, rest = combination; i < operands.size(); rest /= corners[i++].size()) {
      int64_t corner = corners[i][rest % corners[i].size()];
      isGivenNan |= corner == kNan && isFloat(op.operand(i)->type());
      bits[i] = bitsOf(corner, op.operand(i)->type());
    }
    Interval result = Interval::of(evaluate(op, std::span(bits).first(operands.size())), type);
    // Beside such a corner as 0 / 0 lies anything. And an unsigned integer may have left the order of signed ones.
    if (isFloat(type) ? result.is(kNan) && !isGivenNan : op.is(FToU) && result.low < 0) return Interval::of(type);
    hull = hull | result;
  }
  return isFloat(type) ? withBothZeros(hull) : hull;
}

/// The floats that can be less than one in an interval, or equal to it.
Interval below(Interval interval, bool isStrict) {
  Interval ends = withBothZeros(Interval::exactly(std::max(interval.high, INT64_MIN + 1)));
  return {INT64_MIN, isStrict ? ends.low - 1 : ends.high};
}

Interval above(Interval interval, bool isStrict) {
  Interval ends = withBothZeros(Interval::exactly(std::min(interval.low, INT64_MAX - 1)));
  return {isStrict ? ends.high + 1 : ends.low, INT64_MAX};
}

Interval orNan(Interval interval) { return interval | Interval::exactly(kNan); }

void narrowComparison(bool isStrict, bool isTrue, Interval& a, Interval& b) {
  Interval left = a, right = b;
  if (isTrue) {
    a = a & below(right, isStrict);
    b = b & above(left, isStrict);
    return;
  }
  // It fails too if either is a NaN.
  if (!holds(right, kNan)) a = a & orNan(above(right, !isStrict));
  if (!holds(left, kNan)) b = b & orNan(below(left, !isStrict));
}

}  // namespace

int64_t rankOf(Bits bits, Type type) {
  int64_t magnitude = static_cast<int64_t>(bits & (signOf(type) - 1));
  if (magnitude >= infinityOf(type)) return kNan;
  return bits & signOf(type) ? -magnitude - 1 : magnitude + 1;
}

Interval resultWithFloats(const Op& op, std::span<const Interval> operands) {
  std::array<Bits, 3> bits = {};
  for (size_t i = 0; i < operands.size(); ++i) {
    Type type = op.operand(i)->type();
    // The sign and the payload of a NaN are not known.
    if (!operands[i].isExact() || (isFloat(type) && operands[i].is(kNan)))
      return isMonotone(op) && type != Type::Bool ? resultAtCorners(op, operands) : Interval::of(op.result()->type());
    bits[i] = bitsOf(operands[i].low, type);
  }
  return Interval::of(evaluate(op, std::span(bits).first(operands.size())), op.result()->type());
}

void narrowFloats(const Op& op, Interval result, std::span<Interval> operands) {
  if (op.is(FLt) || op.is(FLe)) {
    if (result.isExact()) narrowComparison(op.is(FLt), result.is(1), operands.front(), operands.back());
  } else if (op.is(FMin) || op.is(FMax)) {
    for (Interval& operand : operands)
      operand = operand & orNan(op.is(FMin) ? above(result, false) : below(result, false));
  } else if (op.is(FAbs)) {
    int64_t most = std::max(result.high, kZeros.high);
    operands.front() = operands.front() & Interval{-most, most};
  }
}

}  // namespace unweave::analysis
