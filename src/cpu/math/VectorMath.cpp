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
using Operands = std::vector<MathValue>;

MathValue hypotInDouble(MathValue x, MathValue y) {
  MathValue wideX = x.toDouble(), wideY = y.toDouble();
  MathValue length = sqrt(wideX * wideX + wideY * wideY).toSingle();
  return select(abs(x).equals(INFINITY) | abs(y).equals(INFINITY), INFINITY, length);
}

MathValue ldexpInDouble(MathValue x, MathValue exponent) {
  constexpr double kBiasInLowBits = 0x1p52 + 1023;
  MathValue power = ((clamp(exponent, -300, 300).toDouble() + kBiasInLowBits).bits() << 52).fromBits();
  return (x.toDouble() * power).toSingle();
}

/// Small whole powers are products. They are chosen by value, so that the bits do not depend on whether the compiler
/// knew the exponent; where it does, the general case is dead code.
MathValue withSmallPowers(MathValue x, MathValue y, MathValue general) {
  return select(y.equals(2), x * x, select(y.equals(3), x * x * x, select(y.equals(1), x, general)));
}

/// Corrects the signs of zeros, and the smallest denormals, in a result of SLEEF.
MathValue withRightZeros(Opcode opcode, MathValue x, MathValue result) {
  switch (opcode) {
    case Tan:
    case Asinh:
    case Log1p: return select(abs(x) < 0x1p-60, x, result);
    case SinPi: return select(result.equals(0), x * 0, result);
    case CosPi: return result + 0;
    default: return result;
  }
}

class MathEmitter {
 public:
  explicit MathEmitter(MathInstructions instructions) : instructions_(instructions) {}

  MathValue emit(Opcode opcode, const Operands& operands) const {
    MathValue x = operands.front(), y = operands.back();
    if (opcode == Rsqrt) return 1 / sqrt(x);
    std::optional<MathValue> inlined = x.isSingle() ? throughDouble(opcode, x, y) : std::nullopt;
    if (!inlined && x.isSingle() && instructions_ == MathInstructions::Avx2) inlined = inlinedWithAvx2(opcode, x, y);
    MathValue result = inlined ? *inlined : byCall(opcode, operands);
    return opcode == Pow ? withSmallPowers(x, y, result) : result;
  }

 private:
  /// Single-precision functions whose plain formula is exact enough, and cannot overflow, in double.
  std::optional<MathValue> throughDouble(Opcode opcode, MathValue x, MathValue y) const {
    switch (opcode) {
      case Hypot: return hypotInDouble(x, y);
      case Ldexp: return ldexpInDouble(x, y);
      case Rcbrt: return (1 / byCall(Cbrt, {x.toDouble()})).toSingle();
      case NormCdf: return (0.5 * byCall(Erfc, {x.toDouble() * (-std::numbers::sqrt2 / 2)})).toSingle();
      default: return std::nullopt;
    }
  }

  std::optional<MathValue> inlinedWithAvx2(Opcode opcode, MathValue x, MathValue y) const {
    auto withLargeAngles = [&](MathValue usual) {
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
  MathValue remainderInDouble(Opcode opcode, MathValue x, MathValue y) const {
    MathValue size = abs(x).toDouble(), step = abs(y).toDouble(), quotient = size / step;
    MathValue rest = size - rint(quotient) * step;
    if (opcode == Fmod) rest = select(rest < 0, rest + step, rest);
    MathValue exact = (quotient < 0x1p24) & (step < INFINITY);
    return selectRarely(!exact, [&] { return byCall(opcode, {x, y}); }, rest.toSingle() * copysign(x.like(1), x));
  }

  MathValue byCall(Opcode opcode, const Operands& operands) const {
    MathValue x = operands.front();
    auto byReference = [&] {
      return MathValue::call(referenceRoutine(x.isSingle()), {x, operands.back()}, {static_cast<int>(opcode)});
    };
    std::optional<SleefRoutine> sleef = findSleefRoutine(opcode, x.isSingle(), instructions_);
    if (!sleef) return byReference();
    MathValue result = withRightZeros(opcode, x, MathValue::call(sleef->routine, operands, {}));
    if (std::isinf(sleef->trustedUpTo)) return result;
    MathValue untrusted = abs(x) > sleef->trustedUpTo;
    // SLEEF's lgamma loses its digits near the roots, all but two of which are negative.
    return selectRarely(opcode == Lgamma ? untrusted | (x < 0) : untrusted, byReference, result);
  }

  MathInstructions instructions_;
};

}  // namespace

MathInstructions hostMathInstructions() {
  return hostTarget().hasAvx2AndFma ? MathInstructions::Avx2 : MathInstructions::Sse2;
}

llvm::Value* emitMath(llvm::IRBuilderBase& builder, const ir::Op& op, std::span<llvm::Value* const> operands,
                      MathInstructions instructions) {
  Operands values;
  for (llvm::Value* operand : operands) values.emplace_back(builder, operand);
  return MathEmitter(instructions).emit(op.opcode(), values).value();
}

}  // namespace unweave::cpu
