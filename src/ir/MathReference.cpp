// The formulas are in Ops.def. These are the functions that they need beyond the C library.
#include "ir/MathReference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>

#include "ir/Diagnostic.h"

namespace unweave::ir {
namespace {

using Wide = long double;

constexpr Wide kPi = std::numbers::pi_v<Wide>;
constexpr Wide kSqrt2 = std::numbers::sqrt2_v<Wide>;
constexpr Wide kInverseSqrtPi = std::numbers::inv_sqrtpi_v<Wide>;
constexpr Wide kEpsilon = std::numeric_limits<Wide>::epsilon();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Wide sinPi(Wide x) {
  Wide turn = std::remainder(x, 2.0L), size = std::fabs(turn);
  if (size == 0 || size == 1) return std::copysign(0.0L, x);
  return std::copysign(std::sin(kPi * std::min(size, 1 - size)), turn);
}

Wide cosPi(Wide x) { return std::sin(kPi * (0.5L - std::fabs(std::remainder(x, 2.0L)))); }

/// first + first * ratio(1) + first * ratio(1) * ratio(2) + ..., until the terms no longer count.
template <class Ratio>
Wide series(Wide first, Ratio ratio) {
  Wide sum = first, term = first;
  for (int k = 1; std::fabs(term) > kEpsilon * std::fabs(sum); ++k) sum += term *= ratio(k);
  return sum;
}

Wide erfcx(Wide x) {
  constexpr Wide kAsymptoticFrom = 12;
  if (x < kAsymptoticFrom) return std::exp(x * x) * std::erfc(x);
  return series(kInverseSqrtPi / x, [&](int k) { return (0.5L - k) / (x * x); });
}

/// Newton's method, where `step` is the function over its slope. Convergence is quadratic, so the error left by a
/// small step is far smaller.
template <class Step>
Wide solve(Wide x, Step step) {
  constexpr Wide kSmallStep = 1e-11L;
  while (true) {
    Wide change = step(x);
    x -= change;
    if (!(std::fabs(change) > kSmallStep * std::fabs(x))) return x;
  }
}

Wide erfSlope(Wide x) { return 2 * kInverseSqrtPi * std::exp(-x * x); }

/// For |p| <= 1/2.
Wide erfInvNearZero(Wide p) {
  if (p == 0) return p;
  return solve(p / erfSlope(0), [&](Wide x) { return (std::erf(x) - p) / erfSlope(x); });
}

/// For q <= 1/2. The logarithm of erfc is concave, so the iterates fall steadily to the root.
Wide erfcInvInTail(Wide q) {
  if (q == 0) return kInfinity;
  return solve(std::sqrt(-std::log(q)), [&](Wide x) {
    Wide tail = std::erfc(x);
    return std::log(q / tail) * tail / erfSlope(x);
  });
}

Wide erfInv(Wide p) {
  return std::fabs(p) <= 0.5L ? erfInvNearZero(p) : std::copysign(erfcInvInTail(1 - std::fabs(p)), p);
}

Wide erfcInv(Wide q) { return q < 0.5L ? erfcInvInTail(q) : erfInv(1 - q); }

/// Unlike std::lgamma, this writes no global.
Wide logGamma(Wide x) {
  int sign = 0;
  return ::lgammal_r(x, &sign);
}

Wide digamma(Wide x) {
  if (x == 0) return -1 / x;
  if (x < 0) return x == std::floor(x) ? kNaN : digamma(1 - x) - kPi * cosPi(x) / sinPi(x);

  constexpr Wide kAsymptoticFrom = 20;
  Wide stepped = 0;
  for (; x < kAsymptoticFrom; ++x) stepped += 1 / x;  // NOLINT(bugprone-float-loop-counter)
  // B(2k) / 2k for the Bernoulli numbers B, from k = 7 down.
  constexpr std::array kTerms = {1 / 12.0L,  -691 / 32760.0L, 1 / 132.0L, -1 / 240.0L,
                                 1 / 252.0L, -1 / 120.0L,     1 / 12.0L};
  Wide tail = 0;
  for (Wide term : kTerms) tail = (tail + term) / (x * x);
  return std::log(x) - 0.5L / x - tail - stepped;
}

/// Of order 0 or 1.
Wide besselI(int order, Wide x) {
  constexpr Wide kPastOverflow = 720;
  Wide half = std::clamp(x, -kPastOverflow, kPastOverflow) / 2;
  if (std::isnan(x)) return x;
  return series(order == 0 ? 1 : half, [&](int k) { return half * half / (k * (k + order)); });
}

int saturatedInt(double whole) {
  constexpr double kLimit = std::numeric_limits<int>::max();
  return static_cast<int>(std::clamp(whole, -kLimit, kLimit));
}

/// The C library takes a step for each order. Far enough beyond x every J is a zero, so a lower order of the same
/// parity stands in.
int affordableOrder(double order, double x) {
  double vanishing = 2 * std::ceil(std::fabs(x)) + 2000;
  return saturatedInt(order > vanishing ? vanishing + saturatedInt(order) % 2 : order);
}

// CUDA has no negative orders.
Wide besselJ(double order, double x) { return order >= 0 ? ::jnl(affordableOrder(order, x), x) : kNaN; }
Wide besselY(double order, double x) { return order >= 0 ? ::ynl(saturatedInt(order), x) : kNaN; }

}  // namespace

double referenceMath(Opcode opcode, double x, double y) {
  Wide wide = x;
  switch (opcode) {
#define OP(...)
#define MATH(name, mnemonic, shape, cost, ...) \
  case Opcode::name: return static_cast<double>(__VA_ARGS__);
#include "ir/Ops.def"
    default: internalError("no reference for '" + std::string(infoOf(opcode).mnemonic) + "'");
  }
}

}  // namespace unweave::ir
