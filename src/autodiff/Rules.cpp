#include "autodiff/Rules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/Expr.h"

namespace unweave::autodiff {
namespace {

using ir::Expr;
using ir::Op;
using ir::Opcode;
using ir::Value;
using enum Opcode;
using std::numbers::inv_sqrtpi, std::numbers::ln10, std::numbers::ln2, std::numbers::pi, std::numbers::sqrt2;

Expr oneIf(Expr condition, Expr like) { return select(condition, like.like(1), like.like(0)); }
Expr signBit(Expr x) { return x.like(1).apply(CopySign, x); }
Expr sign(Expr x) { return select(x.equals(0), x.like(0), signBit(x)); }
Expr onePlusSquare(Expr x) { return x.apply(Fma, x, 1); }
Expr oneMinusSquare(Expr x) { return (-x).apply(Fma, x, 1); }
Expr gaussian(Expr x, double rate, double height) { return height * (rate * x * x).apply(Exp); }
Expr cube(Expr x, double factor) { return (factor * x) * (x * x); }

/// Shares its one division with the slope by the dividend, and does not need the quotient.
Expr overSquare(Expr x, Expr y) {
  Expr inverse = 1 / y;
  return x * inverse * inverse;
}

/// The derivative of a fast intrinsic need not be more exact than its result `r`.
Expr asExactAs(Expr r, Expr slope) {
  slope.value()->op()->attributes.flags |= r.value()->op()->attributes.flags & ir::flag::Approximate;
  return slope;
}

/// The share of `self` in `r`, the larger or smaller of it and `other`. A tie is split evenly, except that a constant
/// takes all of it. A NaN equals nothing, and so gets nothing.
Expr share(Expr self, Expr other, Expr r) {
  if (other.value()->isConstant() && !std::isnan(other.value()->asFloat())) return oneIf(r.apply(FNe, other), r);
  return select(r.equals(self), select(r.equals(other), r.like(0.5), r.like(1)), r.like(0));
}

/// The two terms of 2 x erfcx(x) - 2 / sqrt(pi) cancel as x grows, so there an asymptotic series takes over.
Expr erfcxSlope(Expr x, Expr r) {
  double asymptoticFrom = x.type() == ir::Type::F32 ? 8 : 64;
  Expr t = 0.5 / (x * x);
  Expr series = t * (-1 + t * (3 + t * (-15 + t * 105)));
  return 2 * select(x > asymptoticFrom, inv_sqrtpi * series, x * r - inv_sqrtpi);
}

/// Half the difference of the neighbouring orders. Order -1, which CUDA lacks, is minus order 1.
Expr besselSlope(Opcode kind, Expr order, Expr x) {
  Expr above = (order + 1).apply(kind, x);
  return select(order.equals(0), -above, 0.5 * ((order - 1).apply(kind, x) - above));
}

/// y x^(y - 1) is exact at x = 0, where y r / x is not, and x^0 is flat even there.
Expr powerByBase(Expr x, Expr y) { return y.apply(ZeroWinsMul, x.apply(Pow, y - 1)); }
/// 0^y is flat in y.
Expr powerByExponent(Expr x, Expr r) { return r.apply(ZeroWinsMul, select(x.equals(0), x.like(1), x).apply(Log)); }

/// leg / (x^2 + y^2), without squaring, and 0 at the origin.
Expr overSquaredLength(Expr leg, Expr x, Expr y) {
  Expr inverse = 1 / x.apply(Hypot, y);
  return leg.apply(ZeroWinsMul, inverse).apply(ZeroWinsMul, inverse);
}

Expr cosineOfLeg(Expr leg, Expr r) { return select(r.equals(0), r.like(0), leg / r); }

/// The remainder is x - n y, and this finds -n from it. Rounding x / y could land on the wrong side of a jump.
Expr minusQuotient(Expr x, Expr y, Expr r) { return ((r - x) / y).apply(Rint); }

Expr noTrigamma(Expr r) {
  ir::refuse(r.value()->op()->location, "second derivatives of lgamma and tgamma are not supported",
             "take only first derivatives through this call, or write the function out as a series");
}

/// A partial derivative, from the first two operands `x` and `y` and the result `r`. Null where the result is flat.
using Partial = Expr (*)(Expr x, Expr y, Expr r);

struct Rule {
  Opcode opcode;
  Partial byOperand[3];
};

#define D(...) []([[maybe_unused]] Expr x, [[maybe_unused]] Expr y, [[maybe_unused]] Expr r) { return __VA_ARGS__; }
constexpr Partial kOne = D(r.like(1)), kMinusOne = D(r.like(-1)), kFlat = nullptr;

constexpr Rule kRules[] = {
    {FAdd, {kOne, kOne}},
    {FSub, {kOne, kMinusOne}},
    {FMul, {D(y), D(x)}},
    {ZeroWinsMul, {D(y), D(x)}},
    {FDiv, {D(1 / y), D(-overSquare(x, y))}},
    {Fma, {D(y), D(x), kOne}},
    {FNeg, {kMinusOne}},
    {FloatCast, {kOne}},
    {FAbs, {D(sign(x))}},
    {FMin, {D(share(x, y, r)), D(share(y, x, r))}},
    {FMax, {D(share(x, y, r)), D(share(y, x, r))}},
    {CopySign, {D(sign(x) * signBit(y)), kFlat}},
    {Floor, {kFlat}},
    {Ceil, {kFlat}},
    {FTrunc, {kFlat}},
    {Rint, {kFlat}},
    {Round, {kFlat}},
    {Logb, {kFlat}},
    {Fmod, {kOne, D(minusQuotient(x, y, r))}},
    {Remainder, {kOne, D(minusQuotient(x, y, r))}},
    {NextAfter, {kOne, kFlat}},
    {Ldexp, {D(r.like(1).apply(Ldexp, y)), kFlat}},

    {Sqrt, {D(0.5 / r)}},
    {Rsqrt, {D(cube(r, -0.5))}},
    {Cbrt, {D((1.0 / 3) / (r * r))}},
    {Rcbrt, {D(cube(r, -1.0 / 3) * r)}},
    {Hypot, {D(cosineOfLeg(x, r)), D(cosineOfLeg(y, r))}},
    {Pow, {D(powerByBase(x, y)), D(powerByExponent(x, r))}},
    {Exp, {D(r)}},
    {Exp2, {D(ln2 * r)}},
    {Exp10, {D(ln10 * r)}},
    {Expm1, {D(x.apply(Exp))}},
    {Log, {D(1 / x)}},
    {Log2, {D((1 / ln2) / x)}},
    {Log10, {D((1 / ln10) / x)}},
    {Log1p, {D(1 / (1 + x))}},

    {Sin, {D(asExactAs(r, x.apply(Cos)))}},
    {Cos, {D(-asExactAs(r, x.apply(Sin)))}},
    {Tan, {D(onePlusSquare(r))}},
    {SinPi, {D(pi * x.apply(CosPi))}},
    {CosPi, {D(-pi * x.apply(SinPi))}},
    {Asin, {D(oneMinusSquare(x).apply(Rsqrt))}},
    {Acos, {D(-oneMinusSquare(x).apply(Rsqrt))}},
    {Atan, {D(1 / onePlusSquare(x))}},
    {Atan2, {D(overSquaredLength(y, x, y)), D(-overSquaredLength(x, x, y))}},
    {Sinh, {D(x.apply(Cosh))}},
    {Cosh, {D(x.apply(Sinh))}},
    {Tanh, {D(oneMinusSquare(r))}},
    {Asinh, {D(1 / x.apply(Hypot, 1))}},
    {Acosh, {D((x - 1).apply(Rsqrt) * (x + 1).apply(Rsqrt))}},
    {Atanh, {D(1 / oneMinusSquare(x))}},

    {Erf, {D(gaussian(x, -1, 2 * inv_sqrtpi))}},
    {Erfc, {D(gaussian(x, -1, -2 * inv_sqrtpi))}},
    {Erfcx, {D(erfcxSlope(x, r))}},
    {ErfInv, {D(gaussian(r, 1, 0.5 / inv_sqrtpi))}},
    {ErfcInv, {D(gaussian(r, 1, -0.5 / inv_sqrtpi))}},
    {NormCdf, {D(gaussian(x, -0.5, inv_sqrtpi / sqrt2))}},
    {NormCdfInv, {D(gaussian(r, 0.5, sqrt2 / inv_sqrtpi))}},
    {Lgamma, {D(x.apply(Digamma))}},
    {Tgamma, {D(r * x.apply(Digamma))}},
    {Digamma, {D(noTrigamma(r))}},
    {BesselI0, {D(x.apply(BesselI1))}},
    {BesselI1, {D(select(x.equals(0), r.like(0.5), x.apply(BesselI0) - r / x))}},
    {BesselJ, {kFlat, D(besselSlope(BesselJ, x, y))}},
    {BesselY, {kFlat, D(besselSlope(BesselY, x, y))}},
};
#undef D

/// Whatever makes a float from a float does, but for the operations that `chain` looks through.
bool needsRule(const Op& op) {
  auto isFloat = [](const Value* value) { return ir::isFloat(value->type()); };
  return op.isPure() && !op.is(Surrogate) && isFloat(op.result()) && std::ranges::any_of(op.operands(), isFloat);
}

Partial ruleFor(const Op& op, unsigned operand) {
  if (!needsRule(op)) return kFlat;
  const Rule* rule = std::ranges::find(kRules, op.opcode(), &Rule::opcode);
  if (rule == std::end(kRules)) ir::internalError("no derivative rule for '" + std::string(op.info().mnemonic) + "'");
  return rule->byOperand[operand];
}

/// Whether two values are equal whatever the program's input, as `x` and `(double)x` are.
bool sameNumber(Value* a, Value* b) {
  auto unwidened = [](Value* value) {
    while (value->definedBy(FloatCast) && bitWidth(value->type()) > bitWidth(value->op()->operand(0)->type()))
      value = value->op()->operand(0);
    return value;
  };
  a = unwidened(a);
  b = unwidened(b);
  return a == b || (a->isConstant() && b->isConstant() && a->asFloat() == b->asFloat());
}

/// A select that orders its own two arms, and so is their maximum or minimum.
struct Extremum {
  const Op* comparison;
  unsigned armOnTie;  ///< The operand of the select that a tie picks.
};

std::optional<Extremum> asExtremum(const Op& choice) {
  Value* condition = choice.operand(0);
  bool negated = false;
  for (; Op* negation = condition->definedBy(Not); negated = !negated) condition = negation->operand(0);
  const Op* comparison = condition->op();
  if (!comparison || !(comparison->is(FLt) || comparison->is(FLe))) return std::nullopt;

  auto compares = [&](unsigned left, unsigned right) {
    return sameNumber(comparison->operand(0), choice.operand(left)) &&
           sameNumber(comparison->operand(1), choice.operand(right));
  };
  if (!compares(1, 2) && !compares(2, 1)) return std::nullopt;
  return Extremum{comparison, comparison->is(FLe) != negated ? 1u : 2u};
}

/// 1 where the arm is chosen. A maximum or minimum treats a tie as `share` does.
Expr selectPartial(const ir::Builder& at, const Op& choice, unsigned arm) {
  Expr r(at, isHalf(choice.result()->type()) ? at.zero(ir::Type::F32) : choice.result());
  Expr chosen = select(r.with(choice.operand(0)), r.like(arm == 1), r.like(arm == 2));
  auto extremum = asExtremum(choice);
  bool againstConstant = choice.operand(3 - arm)->isConstant();
  if (!extremum || (againstConstant && extremum->armOnTie != arm)) return chosen;
  Expr tie = r.with(at.emit(FEq, extremum->comparison->operands()));
  return select(tie, r.like(againstConstant ? 0 : 0.5), chosen);
}

}  // namespace

bool isDifferentiable(const Op& op, unsigned operand) {
  if (op.is(Select)) return operand != 0 && ir::isFloat(op.result()->type());
  return ruleFor(op, operand) != kFlat;
}

bool isExtremum(const Op& select) { return asExtremum(select).has_value(); }

Value* partial(const ir::Builder& at, const Op& op, unsigned operand) {
  if (!isDifferentiable(op, operand))
    ir::internalError("'" + std::string(op.info().mnemonic) + "' is flat in operand " + std::to_string(operand));
  if (op.is(Select)) return selectPartial(at, op, operand);
  Expr x(at, op.operand(0));
  return ruleFor(op, operand)(x, op.operands().size() > 1 ? x.with(op.operand(1)) : x, x.with(op.result()));
}

}  // namespace unweave::autodiff
