// Chooses how each function is computed: by a formula over other functions, by an inlined polynomial, by SLEEF, or
// failing all those by the reference, one lane at a time.
#include "cpu/math/VectorMath.h"

#include <cmath>
#include <numbers>

#include "cpu/math/MathPolynomials.h"
#include "cpu/math/MathRoutines.h"
#include "cpu/run/Jit.h"

namespace unweave::cpu {
namespace {

using ir::Opcode;
using enum Opcode;
using Operands = std::vector<Term>;

Term hypotInDouble(Term x, Term y) {
  Term wideX = toDouble(x), wideY = toDouble(y);
  Term length = toSingle(sqrt(wideX * wideX + wideY * wideY));
  return select(equal(abs(x), INFINITY) | equal(abs(y), INFINITY), INFINITY, length);
}

Term ldexpInDouble(Term x, Term exponent) {
  constexpr double kBiasInLowBits = 0x1p52 + 1023;
  Term power = fromBits(bitsOf(toDouble(clamp(exponent, -300, 300)) + kBiasInLowBits) << 52);
  return toSingle(toDouble(x) * power);
}

/// Small whole powers are products. They are chosen by value, so that the bits do not depend on whether the compiler
/// knew the exponent; where it does, the general case is dead code.
Term withSmallPowers(Term x, Term y, Term general) {
  return select(equal(y, 2), x * x, select(equal(y, 3), x * x * x, select(equal(y, 1), x, general)));
}

/// Corrects the signs of zeros, and the smallest denormals, in a result of SLEEF.
Term withRightZeros(Opcode opcode, Term x, Term result) {
  switch (opcode) {
    case Tan:
    case Asinh:
    case Log1p: return select(abs(x) < 0x1p-60, x, result);
    case SinPi: return select(equal(result, 0), x * 0, result);
    case CosPi: return result + 0;
    default: return result;
  }
}

/// As select, but the code of `ifTrue` runs only when some lane needs it, which should be rare.
Term selectRarely(Term condition, const std::function<Term()>& ifTrue, Term ifFalse) {
  Term any = condition.isVector() ? isNonZero(condition.toBits()) : condition;
  return any.code->choose(
      any, [&] { return select(condition, ifTrue(), ifFalse); }, [&] { return ifFalse; }, Odds::Unlikely);
}

/// Calls the routine as often as it takes to cover the lanes of the first operand.
Term call(Routine routine, const Operands& operands) {
  auto callOn = [&](auto change) {
    Operands changed;
    for (Term operand : operands) changed.push_back(change(operand));
    return call(routine, changed);
  };
  unsigned lanes = operands[0].lanes, width = routine.lanes;
  if (lanes == (width == 1 ? 0 : width)) return operands[0].code->callPure(routine.symbol, operands);
  if (lanes == 0) return callOn([&](Term one) { return one.broadcast(width); }).lane(0);
  if (lanes < width) return callOn([](Term few) { return concatenate({few, few}); }).slice(0, lanes);
  Operands parts;
  for (unsigned first = 0; first < lanes; first += width)
    parts.push_back(callOn([&](Term all) { return width == 1 ? all.lane(first) : all.slice(first, width); }));
  return concatenate(parts);
}

class MathEmitter {
 public:
  explicit MathEmitter(MathInstructions instructions) : instructions_(instructions) {}

  Term emit(Opcode opcode, const Operands& operands) const {
    Term x = operands.front(), y = operands.back();
    if (opcode == Rsqrt) return 1 / sqrt(x);
    std::optional<Term> inlined = isSingle(x) ? throughDouble(opcode, x, y) : std::nullopt;
    if (!inlined && isSingle(x) && instructions_ == MathInstructions::Avx2) inlined = inlinedWithAvx2(opcode, x, y);
    Term result = inlined ? *inlined : byCall(opcode, operands);
    return opcode == Pow ? withSmallPowers(x, y, result) : result;
  }

 private:
  /// Single-precision functions whose plain formula is exact enough, and cannot overflow, in double.
  std::optional<Term> throughDouble(Opcode opcode, Term x, Term y) const {
    switch (opcode) {
      case Hypot: return hypotInDouble(x, y);
      case Ldexp: return ldexpInDouble(x, y);
      case Rcbrt: return toSingle(1 / byCall(Cbrt, {toDouble(x)}));
      case NormCdf: return toSingle(0.5 * byCall(Erfc, {toDouble(x) * (-std::numbers::sqrt2 / 2)}));
      default: return std::nullopt;
    }
  }

  std::optional<Term> inlinedWithAvx2(Opcode opcode, Term x, Term y) const {
    auto withLargeAngles = [&](Term usual) {
      return selectRarely(abs(x) > polynomial::kLargestAngle, [&] { return byCall(opcode, {x}); }, usual);
    };
    switch (opcode) {
      case Exp: return polynomial::exp(x);
      case Exp2: return polynomial::exp2(x);
      case Expm1: return polynomial::expm1(x);
      case Tanh: return polynomial::tanh(x);
      case Log: return polynomial::log(x);
      case Log2: return polynomial::log2(x);
      case Log1p: return polynomial::log1p(x);
      case Erf: return polynomial::erf(x);
      case Pow: return polynomial::pow(x, y);
      case Fmod:
      case Remainder: return remainderInDouble(opcode, x, y);
      case Sin: return withLargeAngles(polynomial::sin(x));
      case Cos: return withLargeAngles(polynomial::cos(x));
      default: return std::nullopt;
    }
  }

  /// In double every step is exact, as long as the quotient has no more digits than a float.
  Term remainderInDouble(Opcode opcode, Term x, Term y) const {
    Term size = toDouble(abs(x)), step = toDouble(abs(y)), quotient = size / step;
    Term rest = size - rint(quotient) * step;
    if (opcode == Fmod) rest = select(rest < 0, rest + step, rest);
    Term exact = (quotient < 0x1p24) & (step < INFINITY);
    return selectRarely(~exact, [&] { return byCall(opcode, {x, y}); }, toSingle(rest) * copysign(x.like(1), x));
  }

  Term byCall(Opcode opcode, const Operands& operands) const {
    Term x = operands.front();
    auto byReference = [&] {
      return call(referenceRoutine(isSingle(x)), {x, operands.back(), x.code->i32(static_cast<int>(opcode))});
    };
    std::optional<SleefRoutine> sleef = findSleefRoutine(opcode, isSingle(x), instructions_);
    if (!sleef) return byReference();
    Term result = withRightZeros(opcode, x, call(sleef->routine, operands));
    if (std::isinf(sleef->trustedUpTo)) return result;
    Term untrusted = abs(x) > sleef->trustedUpTo;
    // SLEEF's lgamma loses its digits near the roots, all but two of which are negative.
    return selectRarely(opcode == Lgamma ? untrusted | (x < 0) : untrusted, byReference, result);
  }

  MathInstructions instructions_;
};

}  // namespace

MathInstructions hostMathInstructions() {
  return hostTarget().hasAvx2AndFma ? MathInstructions::Avx2 : MathInstructions::Sse2;
}

Term emitMath(Opcode opcode, Operands operands, MathInstructions instructions) {
  broadcastTogether(operands);
  return MathEmitter(instructions).emit(opcode, operands);
}

}  // namespace unweave::cpu
