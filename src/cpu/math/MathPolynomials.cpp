// Each function reduces its argument to a short interval, evaluates a polynomial there, and undoes the reduction on the
// exponent's bits. scripts/fit_polynomials.py finds the coefficients; they are as few as CUDA's error bounds allow.
#include "cpu/math/MathPolynomials.h"

#include <initializer_list>
#include <iterator>
#include <limits>
#include <numbers>

namespace unweave::cpu::polynomial {
namespace {

using std::numbers::inv_pi, std::numbers::ln2, std::numbers::log2e, std::numbers::pi, std::numbers::sqrt2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int kFractionBits = 23, kBias = 127;
constexpr int kDoubleFractionBits = 52, kDoubleBias = 1023;

/// What is left of a constant once it is rounded to a float.
constexpr double rest(double constant) { return constant - static_cast<float>(constant); }

/// The coefficients run from the constant term up.
Term horner(Term x, std::initializer_list<double> coefficients) {
  auto next = std::rbegin(coefficients);
  Term sum = x.like(*next);
  while (++next != std::rend(coefficients)) sum = fma(sum, x, *next);
  return sum;
}

/// A whole number n, and an integer whose low bits hold n + bias.
struct Whole {
  Term value, lowBits;
};

/// The whole number nearest to x * factor. Adding a number whose ulp is 1 rounds it and converts it in one step.
Whole nearestWhole(Term x, double factor, int bias) {
  double shifter = (isSingle(x) ? 0x1.8p23 : 0x1.8p52) + bias;
  Term shifted = factor == 1 ? x + shifter : fma(x, factor, shifter);
  return {shifted - shifter, bitsOf(shifted)};
}

Term withExponentBits(Term lowBits) { return fromBits(lowBits << kFractionBits); }

/// x 2^n, given n + 2 kBias. Taking two steps reaches the denormals and infinity.
Term scaled(Term x, Term twiceBiased) {
  Term half = twiceBiased >> 1;
  return x * withExponentBits(half) * withExponentBits(twiceBiased - half);
}

/// 2^r for |r| <= 1/2.
Term exp2NearZero(Term r) { return horner(r, {1, 0.6931468, 0.24022238, 0.05550896, 0.009671723, 0.0013224572}); }

/// The exponent e, in the position of a float's exponent, for which x / 2^e lies in [low, 2 low).
Term exponentAbove(Term x, double low) { return (bitsOf(x) - bitsOf(x.like(low))) & -(1 << kFractionBits); }

/// x / 2^e, for an exponent from exponentAbove.
Term lowered(Term x, Term exponent) { return fromBits(bitsOf(x) - exponent); }

/// e itself, as a float.
Term valueOfExponent(Term exponent) { return (exponent >> kFractionBits).cast(ir::Opcode::SToF, ir::Type::F32); }

/// x = 2^exponent (1 + fraction)
struct Decomposed {
  Term exponent, fraction;
};

Decomposed decompose(Term x, double low) {
  Term denormal = x < std::numeric_limits<float>::min();
  Term normal = select(denormal, x * 0x1p23, x);
  Term exponent = exponentAbove(normal, low);
  return {valueOfExponent(exponent) - select(denormal, 23, x.like(0)), lowered(normal, exponent) - 1};
}

/// The natural logarithm, for a fraction in [-1/4, 1/2].
Term logOf(Decomposed x) {
  Term f = x.fraction;
  Term curve = horner(
      f, {-0.5, 0.33333442, -0.25000092, 0.19991213, -0.1664788, 0.1447491, -0.13150951, 0.10456195, -0.04508341});
  return fma(x.exponent, ln2, fma(f * f, curve, f));
}

/// Puts in what every logarithm gives where x is not a positive number.
Term withLogLimits(Term x, Term usual) {
  return select(x > 0, select(x < kInfinity, usual, x), select(equal(x, 0), -kInfinity, x.like(kNaN)));
}

/// sin(x - turns * pi), negated where the low bit of `odd` is set. The difference is at most a quarter turn.
Term sineAfter(Term x, Term turns, Term odd) {
  constexpr double kBeyondDouble = 1.2246467991473532e-16;
  Term r = fma(turns, -(rest(rest(pi)) + kBeyondDouble), fma(turns, -rest(pi), fma(turns, -pi, x)));
  Term square = r * r;
  Term sine = fma(r * square, horner(square, {-0.16666658, 0.008333027, -0.0001980659, 2.5989139e-06}), r);
  // Rounding could take it past 1, and so out of the domain of asin or sqrt(1 - s * s).
  return fromBits(bitsOf(clamp(sine, -1, 1)) ^ (odd << 31));
}

/// log2 of a float that is not negative, in double and to about 40 bits.
Term wideLog2(Term x) {
  // Doubles have no denormals in this range, and their exponent converts through the bits of 2^52.
  Term wide = toDouble(x);
  Term biased = (bitsOf(wide) + (bitsOf(wide.like(1)) - bitsOf(wide.like(sqrt2 / 2)))) >> kDoubleFractionBits;
  Term exponent = fromBits(biased | bitsOf(wide.like(0x1p52))) - (0x1p52 + kDoubleBias);
  Term m = fromBits(bitsOf(wide) - ((biased - kDoubleBias) << kDoubleFractionBits));
  Term s = (m - 1) / (m + 1);
  Term slope = horner(
      s * s, {2.885390081790128, 0.9617966733088991, 0.5770835906821234, 0.4116723834440374, 0.34073632915877067});
  return withLogLimits(wide, fma(s, slope, exponent));
}

/// 2^x of a double, to about 30 bits and over the range of floats.
Term wideExp2(Term x) {
  x = clamp(x, -160, 160);
  Whole n = nearestWhole(x, 1, kDoubleBias);
  Term power = horner(x - n.value, {1, 0.6931472028597517, 0.24022647913364323, 0.05550332460155815,
                                    0.009618437352186204, 0.0013398878995085856, 0.0001535337463158869});
  return power * fromBits(n.lowBits << kDoubleFractionBits);
}

}  // namespace

Term exp(Term x) {
  x = clamp(x, -104, 89);
  Whole n = nearestWhole(x, log2e, 2 * kBias);
  Term r = fma(n.value, -rest(ln2), fma(n.value, -ln2, x));
  return scaled(horner(r, {1, 0.99999946, 0.49999145, 0.16668174, 0.041898545, 0.008262651}), n.lowBits);
}

Term exp2(Term x) {
  x = clamp(x, -151, 129);
  Whole n = nearestWhole(x, 1, 2 * kBias);
  return scaled(exp2NearZero(x - n.value), n.lowBits);
}

/// 2^n e^r - 1 = (2^n r + (2^n - 1)) + 2^n (e^r - 1 - r), worked out at half scale so that 2^n stays finite.
Term expm1(Term x) {
  Term bounded = clamp(x, -18, 89);
  Whole n = nearestWhole(bounded, log2e, kBias - 1);
  Term high = fma(n.value, -ln2, bounded), low = n.value * -rest(ln2), r = high + low;
  Term curve = fma(r * r, horner(r, {0.49999997, 0.16666554, 0.04166764, 0.008365486, 0.0013858314}), low);
  Term half = withExponentBits(n.lowBits);
  return select(abs(x) < 0x1p-25, x, 2 * fma(half, curve, fma(half, high, half - 0.5)));
}

/// The addition formula, with x = n ln(2) / 2 + r. The first part's tanh is (2^n - 1) / (2^n + 1).
Term tanh(Term x) {
  x = clamp(x, -10, 10);
  Whole n = nearestWhole(x, 2 * log2e, kBias);
  Term r = fma(n.value, -ln2 / 2, x);
  Term t = fma(r, horner(r * r, {0, -0.33333325, 0.13331473, -0.0527954}), r);
  Term power = withExponentBits(n.lowBits);
  Term above = power + 1, below = -(1 - power);  // -0 for n = 0, which keeps the sign of a zero x
  return fma(above, t, below) / fma(below, t, above);
}

Term log(Term x) { return withLogLimits(x, logOf(decompose(x, 0.75))); }

Term log2(Term x) {
  auto [exponent, f] = decompose(x, sqrt2 / 2);
  Term curve = horner(f, {-1.1595432e-08, -0.7213474, 0.48091015, -0.36070257, 0.2879175, -0.23895057, 0.21576639,
                          -0.20730399, 0.12568046});
  return withLogLimits(x, exponent + fma(f, log2e, f * curve));
}

/// 1 + x gives only the exponent e. The fraction is x / 2^e + (1 / 2^e - 1), which loses none of x's low bits.
Term log1p(Term x) {
  Term sum = 1 + x;
  Term exponent = exponentAbove(sum, 0.75);
  Term fraction = lowered(x, exponent) + fma(lowered(x.like(4), exponent), 0.25, -1);
  return copysign(withLogLimits(sum, logOf({valueOfExponent(exponent), fraction})), x);
}

Term sin(Term x) {
  Whole n = nearestWhole(x, inv_pi, 0);
  return select(equal(x, 0), x, sineAfter(x, n.value, n.lowBits));
}

Term cos(Term x) {
  Whole n = nearestWhole(fma(x, inv_pi, 0.5), 1, 0);
  return sineAfter(x, n.value - 0.5, n.lowBits);
}

/// An odd polynomial up to 1, and beyond that 1 - 2^p, where p approximates log2(erfc).
Term erf(Term x) {
  Term nearZero =
      fma(x, horner(x * x, {0.12837912, -0.37612313, 0.11280027, -0.026705423, 0.0049090674, -0.00055910164}), x);
  Term size = atMost(abs(x), 4);
  Term p = horner(size, {-0.003854261, -1.6121236, -0.9442271, -0.12787263, 0.02132049, -0.001659729});
  Whole n = nearestWhole(p, 1, kBias);
  Term tail = fma(-exp2NearZero(p - n.value), withExponentBits(n.lowBits), 1);
  return select(size > 1, copysign(tail, x), nearZero);
}

/// 2^(y log2 |x|), in double, because the exponent magnifies the logarithm's error up to ninety times.
Term pow(Term x, Term y) {
  Term size = toSingle(wideExp2(toDouble(y) * wideLog2(abs(x))));
  size = select(equal(y, 0) | equal(abs(x), 1), 1, size);
  Term whole = equal(rint(y), y), odd = whole & ~equal(rint(y * 0.5), y * 0.5);
  return select(odd, copysign(size, x), select((x < 0) & (x > -kInfinity) & ~whole, kNaN, size));
}

}  // namespace unweave::cpu::polynomial
