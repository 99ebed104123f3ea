#include "autodiff/shift/Weight.h"

#include <algorithm>
#include <numbers>

#include "autodiff/Rules.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;
using enum Weight::Kind;
using std::numbers::ln10, std::numbers::ln2;

namespace {

Weight blaming(const Weight::Rates& a, const Weight::Rates& b = {}) {
  Weight lost(Lost);
  for (const Weight::Rates* rates : {&a, &b})
    for (const auto& [maximum, rate] : *rates) lost.rates[maximum] = 1;
  return lost;
}

/// Of two weights that do not go together. It blames as little as it can, since the rest may still cancel.
Weight clash(const Weight& a, const Weight& b) {
  Weight::Kind worst = a.is(Lost) || b.is(Lost) ? Lost : a.is(Offset) || b.is(Offset) ? Offset : Factor;
  return blaming(a.is(worst) ? a.rates : Weight::Rates{}, b.is(worst) ? b.rates : Weight::Rates{});
}

Weight scaled(const Weight& weight, Weight::Kind kind, const Polynomial& scale) {
  return {kind, addScaled({}, weight.rates, scale)};
}

Weight negated(const Weight& x) { return x.is(Offset) ? scaled(x, Offset, -1) : x; }

Weight sum(const Weight& x, const Weight& y) {
  if (x.kind <= Zero || y.kind <= Zero) return x.kind < y.kind ? y : x;
  bool areOffsets = x.kind <= Offset && y.kind <= Offset;
  return areOffsets ? Weight(Offset, addScaled(x.rates, y.rates, 1)) : either(x, y);
}

Weight power(const Weight& x, double exponent) { return x.is(Factor) ? scaled(x, Factor, exponent) : x.lost(); }

/// The formulas are asked for only where one multiplies an offset.
Weight product(const Weight& x, const Weight& y, const std::function<Polynomial(unsigned)>& formulaOf) {
  if (x.is(Zero) || y.is(Zero)) return Zero;
  if (x.is(Offset) && y.isPlain()) return scaled(x, Offset, formulaOf(1));
  if (y.is(Offset) && x.isPlain()) return scaled(y, Offset, formulaOf(0));
  auto multiplies = [](const Weight& weight) { return weight.isPlain() || weight.is(Factor); };
  return multiplies(x) && multiplies(y) ? Weight(Factor, addScaled(x.rates, y.rates, 1)) : clash(x, y);
}

Weight logarithm(const Weight& x, double ofBase) { return x.is(Factor) ? scaled(x, Offset, 1 / ofBase) : x.lost(); }

}  // namespace

Weight::Weight(Kind kind, Rates rates) : kind(rates.empty() && kind != Lost ? Plain : kind), rates(std::move(rates)) {}

Weight Weight::lost() const { return isPlain() ? Plain : blaming(rates); }

Weight Weight::without(const std::function<bool(Value*)>& isUnwanted) const {
  if (is(Lost)) return *this;
  Rates unwanted;
  for (const auto& [maximum, rate] : rates)
    if (isUnwanted(maximum) || std::ranges::any_of(rate.symbols(), isUnwanted)) unwanted[maximum] = rate;
  return unwanted.empty() ? *this : blaming(unwanted);
}

Weight::Rates addScaled(Weight::Rates a, const Weight::Rates& b, const Polynomial& scale) {
  for (const auto& [maximum, rate] : b) {
    a[maximum] = a[maximum] + rate * scale;
    if (a[maximum].isZero()) a.erase(maximum);
  }
  return a;
}

Weight either(const Weight& a, const Weight& b) {
  if (a.kind > b.kind) return either(b, a);
  if (a.is(Unset) || (a.is(Zero) && !b.is(Offset)) || a == b) return b;
  return a.kind == b.kind && !a.is(Lost) ? blaming(addScaled(a.rates, b.rates, -1)) : clash(a, b);
}

std::optional<double> rateOfExponential(const Op& op) {
  if (op.is(Exp)) return 1;
  return op.is(Exp2) ? std::optional(ln2) : op.is(Exp10) ? std::optional(ln10) : std::nullopt;
}

Weight weightOfResult(const Op& op, const std::vector<Weight>& operands) {
  if (operands.empty()) return Plain;
  const Weight &x = operands[0], &y = operands[operands.size() > 1];
  auto factors = [&](unsigned index) { return Polynomial::ofProduct(op.operand(index)); };
  auto overDivisor = [&](unsigned) {
    return factors(1).inverse().value_or(*Polynomial::symbol(op.operand(1)).inverse());
  };
  if (std::optional<double> rate = rateOfExponential(op)) return x.is(Offset) ? scaled(x, Factor, *rate) : x.lost();
  switch (op.opcode()) {
    case FloatCast:
    case Bitcast: return x;
    case FNeg: return negated(x);
    case FAdd: return sum(x, y);
    case FSub: return sum(x, negated(y));
    case FMul:
    case ZeroWinsMul: return product(x, y, factors);
    case Fma: return sum(product(x, y, factors), operands[2]);
    case FDiv: return product(x, power(y, -1), overDivisor);
    case FAbs: return power(x, 1);
    case Sqrt: return power(x, 0.5);
    case Rsqrt: return power(x, -0.5);
    case Log: return logarithm(x, 1);
    case Log2: return logarithm(x, ln2);
    case Log10: return logarithm(x, ln10);
    case FMax:
    case FMin: return either(x, y);
    default: break;
  }
  // A comparison or a rounding has no slope, whatever it is given. Bits may become a float again.
  Weight result = Plain;
  for (unsigned i = 0; i < operands.size(); ++i) {
    bool carries = isFloat(op.operand(i)->type()) ? isDifferentiable(op, i) : op.result()->type() != Type::Bool;
    if (carries && !operands[i].isPlain()) result = either(result, operands[i].lost());
  }
  return result;
}

}  // namespace unweave::autodiff
