#include "cuda/lower/Intervals.h"

#include <algorithm>

#include "analysis/control/Loops.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

namespace {

constexpr double kMostThreads = 1024, kMostBlocks = INT32_MAX, kMostBlocksAlongY = 65535;

Interval ofType(Type type) {
  if (type == Type::Bool) return {0, 1};
  if (!isInteger(type)) return {};
  double half = std::ldexp(1.0, static_cast<int>(bitWidth(type)) - 1);
  return {-half, half - 1};
}

/// Beyond 2^53 the ends are rounded, so those of an i64 keep clear of its limits.
bool fits(Interval interval, Type type) {
  constexpr double kSafe = 0x1.fp62;
  Interval limits = type == Type::I64 ? Interval{-kSafe, kSafe} : ofType(type);
  return interval.low >= limits.low && interval.high <= limits.high;
}

Interval spanning(std::initializer_list<double> ends) { return {std::min(ends), std::max(ends)}; }
Interval truth(bool isCertain, bool isImpossible) { return {isCertain ? 1.0 : 0.0, isImpossible ? 0.0 : 1.0}; }

Interval magnitude(Interval a) { return {std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high)}; }

/// The operations that mean the same for integers that do not wrap and for finite floats.
std::optional<Interval> arithmetic(Opcode opcode, Interval a, Interval b) {
  switch (opcode) {
    case Add:
    case FAdd: return Interval{a.low + b.low, a.high + b.high};
    case Sub:
    case FSub: return Interval{a.low - b.high, a.high - b.low};
    case Mul:
    case FMul:
    case ZeroWinsMul: return spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case FDiv:
      if (b.low <= 0) return std::nullopt;
      return spanning({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
    case SMin:
    case FMin: return Interval{std::min(a.low, b.low), std::min(a.high, b.high)};
    case SMax:
    case FMax: return Interval{std::max(a.low, b.low), std::max(a.high, b.high)};
    case FAbs: return magnitude(a);
    case Floor: return Interval{std::floor(a.low), std::floor(a.high)};
    case FLt: return truth(a.high < b.low, a.low >= b.high);
    case FLe: return truth(a.high <= b.low, a.low > b.high);
    case FEq: return truth(a.isExactly(b.low) && b.isExactly(a.low), a.high < b.low || b.high < a.low);
    default: return std::nullopt;
  }
}

Interval ofCoordinate(const Op& op) {
  bool isOfBlock = op.is(ThreadIdx) || op.is(BlockDim);
  double most = isOfBlock ? kMostThreads : op.attributes.axis == 0 ? kMostBlocks : kMostBlocksAlongY;
  return op.is(BlockDim) || op.is(GridDim) ? Interval{1, most} : Interval{0, most - 1};
}

}  // namespace

Intervals::Intervals(const Function& function, Map given) : known_(std::move(given)) {
  walk(function.body(), [&](Op& op) {
    if (op.isPure()) known_[op.result()] = compute(op);
    for (size_t i = 0; op.is(Loop) && i < op.numResults(); ++i) {
      auto induction = analysis::inductionOf(Carried{op, i});
      if (!induction || induction->mayWrap || induction->scale != 1 || !isInteger(op.result(i)->type())) continue;
      if (isNonNegative(induction->step))
        known_[induction->carried.argument()] = {of(induction->carried.initial()).low,
                                                 ofType(op.result(i)->type()).high};
    }
  });
}

Interval Intervals::of(const Value* value) const {
  Type type = value->type();
  if (value->isLiteral() && type != Type::Ptr) {
    double number = isFloat(type) ? value->asFloat() : type == Type::Bool ? value->bits() : value->asInteger() * 1.0;
    return std::isnan(number) ? Interval{} : Interval{number, number};
  }
  auto found = known_.find(value);
  return found != known_.end() ? found->second : ofType(type);
}

bool Intervals::fitsSigned(const Op& op) const {
  return op.hasFlag(flag::NoSignedWrap) ||
         fits(*arithmetic(op.opcode(), of(op.operand(0)), of(op.operand(1))), op.result()->type());
}

Interval Intervals::compute(const Op& op) const {
  Type type = op.result()->type();
  if (op.operands().empty()) return op.has(trait::DeviceOnly) ? ofCoordinate(op) : ofType(type);
  if (op.is(Separable)) return ofSeparable(op);
  Interval a = of(op.operands().front()), b = of(op.operands().back());
  if (op.is(Specialize) || op.is(Opcode::LoopTest)) return a;
  if (type == Type::Bool && (op.is(And) || op.is(Or))) return *arithmetic(op.is(And) ? SMin : SMax, a, b);
  if (isInteger(type) && type != Type::Bool) {
    Interval interval = ofInteger(op);
    if (op.hasFlag(flag::NoSignedWrap) && interval.low >= 0) interval.high = std::min(interval.high, ofType(type).high);
    bool isClamped = op.hasFlag(flag::NoSignedWrap) && interval.low >= 0 && interval.low <= interval.high;
    return isClamped || fits(interval, type) ? interval : ofType(type);
  }
  if (op.is(SToF) && type == Type::F64 && op.operand(0)->type() != Type::Bool) return a;
  if (op.operand(0)->type() != Type::F64 || !a.isFinite() || !b.isFinite()) return ofType(type);
  return arithmetic(op.opcode(), a, b).value_or(ofType(type));
}

Interval Intervals::ofInteger(const Op& op) const {
  Type from = op.operand(0)->type();
  Interval a = of(op.operands().front()), b = of(op.operands().back());
  switch (op.opcode()) {
    case Trunc: return a;
    case SExt: return from == Type::Bool ? Interval{-1, 0} : a;
    case ZExt: return a.low >= 0 ? a : Interval{0, 2 * ofType(from).high + 1};
    case Select: return spanning({of(op.operand(1)).low, of(op.operand(1)).high, b.low, b.high});
    case And: return b.low >= 0 ? Interval{0, b.high} : a.low >= 0 ? Interval{0, a.high} : Interval{};
    case Or:
    case Xor:
      if (a.low < 0 || b.low < 0) return {};
      return {0, std::exp2(std::ilogb(std::max({a.high, b.high, 1.0})) + 1) - 1};
    case LShr: return a.low >= 0 ? Interval{0, a.high} : b.low >= 1 ? Interval{0, ofType(from).high} : Interval{};
    case AShr: return spanning({a.low, a.high, 0});
    case SDiv:
    case UDiv: return a.low >= 0 && b.low >= 1 ? Interval{0, a.high} : Interval{};
    case SRem:
    case URem: return (a.low >= 0 || op.is(URem)) && b.low >= 1 ? Interval{0, b.high - 1} : Interval{};
    case PopCount:
    case LeadingZeros: return {0, bitWidth(from) * 1.0};
    default: return arithmetic(op.opcode(), a, b).value_or(Interval{});
  }
}

/// As ir::evaluate does it, once with the ends that make it hardest to pass and once with the others.
Interval Intervals::ofSeparable(const Op& op) const {
  constexpr double kLargestExact = 0x1p53;
  auto at = [&](size_t i) { return magnitude(of(op.operand(i))); };
  bool isCertain = true, isImpossible = false;
  for (size_t i = 1; i < op.operands().size(); i += 2) {
    if (at(i + 1).high == 0) continue;
    Interval reach = at(0);
    for (size_t j = 1; j < op.operands().size(); j += 2) {
      if (j != i && at(j).low <= at(i).high) reach.high += at(j).high * at(j + 1).high;
      if (j != i && at(j).high <= at(i).low) reach.low += at(j).low * at(j + 1).low;
    }
    isCertain &= reach.high <= at(i).low && at(i).high < kLargestExact;
    isImpossible |= at(i + 1).low > 0 && reach.low > at(i).high;
  }
  return truth(isCertain, isImpossible);
}

}  // namespace unweave::cuda
