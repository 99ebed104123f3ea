#include "ir/Evaluate.h"

#include <algorithm>
#include <cmath>

#include "ir/MathReference.h"

namespace unweave::ir {
namespace {

using enum Opcode;

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

[[noreturn]] void notEvaluable(Opcode opcode) {
  internalError("cannot evaluate '" + std::string(infoOf(opcode).mnemonic) + "'");
}

Bits reversed(Bits bits, unsigned width) {
  Bits result = 0;
  for (unsigned i = 0; i < width; ++i) result |= (bits >> i & 1) << (width - 1 - i);
  return result;
}

Bits onIntegers(Opcode opcode, Type type, Bits a, Bits b) {
  int64_t x = asSigned(a, type), y = asSigned(b, type);
  unsigned width = bitWidth(type);
  switch (opcode) {
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case SDiv: return y == 0 ? ~Bits{0} : y == -1 ? -a : x / y;
    case UDiv: return b == 0 ? ~Bits{0} : a / b;
    case SRem: return y == 0 ? a : y == -1 ? 0 : x % y;
    case URem: return b == 0 ? a : a % b;
    case And: return a & b;
    case Or: return a | b;
    case Xor: return a ^ b;
    case Shl: return b >= width ? 0 : a << b;
    case LShr: return b >= width ? 0 : a >> b;
    case AShr: return x >> std::min<Bits>(b, 63);
    case SMin: return std::min(x, y);
    case SMax: return std::max(x, y);
    case UMin: return std::min(a, b);
    case UMax: return std::max(a, b);
    case SMulHigh: return static_cast<Bits>(Wide{x} * y >> width);
    case UMulHigh: return static_cast<Bits>(UnsignedWide{a} * b >> width);
    case Not: return ~a;
    case PopCount: return std::popcount(a);
    case LeadingZeros: return std::countl_zero(a) - (64 - width);
    case BitReverse: return reversed(a, width);
    case Eq: return a == b;
    case Ne: return a != b;
    case SLt: return x < y;
    case SLe: return x <= y;
    case ULt: return a < b;
    case ULe: return a <= b;
    default: notEvaluable(opcode);
  }
}

template <class Float>
Float arithmetic(Opcode opcode, Float x, Float y, Float z) {
  switch (opcode) {
    case FAdd: return x + y;
    case FSub: return x - y;
    case FMul: return x * y;
    case FDiv: return x / y;
    case Fma: return std::fma(x, y, z);
    case FNeg: return -x;
    case FAbs: return std::fabs(x);
    case FMin: return std::isnan(x) || y < x ? y : x;
    case FMax: return std::isnan(x) || y > x ? y : x;
    case CopySign: return std::copysign(x, y);
    case Sqrt: return std::sqrt(x);
    case Floor: return std::floor(x);
    case Ceil: return std::ceil(x);
    case FTrunc: return std::trunc(x);
    case Rint: return std::nearbyint(x);
    case Round: return std::round(x);
    case ZeroWinsMul: return x == 0 || y == 0 ? 0 : x * y;
    case NextAfter: return std::nextafter(x, y);
    default: return static_cast<Float>(referenceMath(opcode, x, y));
  }
}

template <class Float, class Word>
Bits onFloats(Opcode opcode, std::span<const Bits> operands) {
  auto operand = [&](size_t i) {
    return i < operands.size() ? std::bit_cast<Float>(static_cast<Word>(operands[i])) : 0;
  };
  Float x = operand(0), y = operand(1);
  switch (opcode) {
    case FEq: return x == y;
    case FNe: return x != y;
    case FLt: return x < y;
    case FLe: return x <= y;
    default: return std::bit_cast<Word>(arithmetic(opcode, x, y, operand(2)));
  }
}

Bits onFloats(Opcode opcode, Type type, std::span<const Bits> operands) {
  return type == Type::F32 ? onFloats<float, uint32_t>(opcode, operands) : onFloats<double, Bits>(opcode, operands);
}

Bits saturated(double value, unsigned width, bool isSigned) {
  if (std::isnan(value)) return 0;
  unsigned magnitude = width - isSigned;
  double limit = std::ldexp(1.0, static_cast<int>(magnitude));
  if (value >= limit) return static_cast<Bits>((UnsignedWide{1} << magnitude) - 1);
  if (!isSigned) return value <= 0 ? 0 : static_cast<Bits>(value);
  return static_cast<int64_t>(std::max(value, -limit));
}

/// Rounds once, which going through a double would not.
template <class Integer>
Bits rounded(Integer value, Type type) {
  return floatBits(type == Type::F32 ? static_cast<float>(value) : static_cast<double>(value), type);
}

Bits converted(Opcode opcode, Type from, Type to, Bits bits) {
  switch (opcode) {
    case SExt: return asSigned(bits, from);
    case FloatCast: return floatBits(asDouble(bits, from), to);
    case SToF: return rounded(asSigned(bits, from), to);
    case UToF: return rounded(bits, to);
    case FToS:
    case FToU: return saturated(asDouble(bits, from), bitWidth(to), opcode == FToS);
    default: return bits;
  }
}

/// Each digit that can vary must step further than all the finer digits can reach together.
bool separable(std::span<const Bits> operands) {
  auto at = [&](size_t i) { return std::fabs(asDouble(operands[i], Type::F64)); };
  for (size_t i = 1; i < operands.size(); i += 2) {
    if (at(i + 1) == 0) continue;
    double reach = at(0);
    for (size_t j = 1; j < operands.size(); j += 2)
      if (j != i && at(j) <= at(i) && at(j) != 0) reach += at(j) * at(j + 1);
    constexpr double kLargestExact = 0x1p53;
    if (!(reach <= at(i) && at(i) < kLargestExact)) return false;
  }
  return true;
}

Bits special(const Op& op, std::span<const Bits> operands) {
  switch (op.opcode()) {
    case Select: return operands[0] ? operands[1] : operands[2];
    case PtrAdd:
      return operands[0] + static_cast<Bits>(asSigned(operands[1], op.operand(1)->type())) * op.attributes.scale;
    case Surrogate:
    case DefinedIf:
    case Restrict:
    case LoopTest:
    case Specialize: return operands[0];
    case Separable: return separable(operands);
    default: notEvaluable(op.opcode());
  }
}

}  // namespace

bool isEvaluable(const Op& op) { return op.isPure() && !op.operands().empty() && !op.is(Extent); }

Bits evaluate(const Op& op, std::span<const Bits> operands) {
  Type from = op.operand(0)->type(), to = op.result()->type();
  switch (op.info().shape) {
    case Shape::IntUnary:
    case Shape::IntBinary:
    case Shape::IntCompare: return truncated(onIntegers(op.opcode(), from, operands.front(), operands.back()), to);
    case Shape::FloatUnary:
    case Shape::FloatBinary:
    case Shape::FloatTernary:
    case Shape::FloatCompare: return onFloats(op.opcode(), from, operands);
    case Shape::Cast: return truncated(converted(op.opcode(), from, to, operands[0]), to);
    default: return special(op, operands);
  }
}

Bits evaluateAtomic(const Op& op, Bits old, std::span<const Bits> operands) {
  Type type = op.result()->type();
  Bits value = operands[0];
  auto combined = [&](Opcode opcode) { return truncated(onIntegers(opcode, type, old, value), type); };
  auto onFloat = [&](Opcode opcode) {
    if (isFullFloat(type)) return onFloats(opcode, type, std::array{old, value});
    return floatBits(arithmetic(opcode, asDouble(old, type), asDouble(value, type), 0.0), type);
  };
  switch (op.opcode()) {
    case AtomicAdd: return isFloat(type) ? onFloat(FAdd) : combined(Add);
    case AtomicFMin: return onFloat(FMin);
    case AtomicFMax: return onFloat(FMax);
    case AtomicFMul: return onFloat(FMul);
    case AtomicExchange: return value;
    case AtomicSMin: return combined(SMin);
    case AtomicSMax: return combined(SMax);
    case AtomicUMin: return combined(UMin);
    case AtomicUMax: return combined(UMax);
    case AtomicAnd: return combined(And);
    case AtomicOr: return combined(Or);
    case AtomicXor: return combined(Xor);
    case AtomicInc: return old >= value ? 0 : old + 1;
    case AtomicDec: return old == 0 || old > value ? value : old - 1;
    case AtomicCas: return old == value ? operands[1] : old;
    default: notEvaluable(op.opcode());
  }
}

}  // namespace unweave::ir
