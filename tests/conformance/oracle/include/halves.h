// The little of the 16-bit formats that emitted files use.
#pragma once
#include "cuda_runtime.h"

namespace oracle {
template <int Fraction> struct Half {
  static constexpr int kLeastExponent = 2 - (1 << (14 - Fraction)) - Fraction;
  static constexpr unsigned kInfinity = 0x7fff >> Fraction << Fraction;
  struct Raw { unsigned short x; };

  Half() = default;
  constexpr Half(Raw raw) : bits(raw.x) {}
  // The magnitudes are in the order of their bits, so the nearest can be searched for.
  explicit Half(float x) : bits(0) {
    for (unsigned step = 0x4000; step; step /= 2)
      if (bits + step <= kInfinity && magnitude(bits + step) <= fabs(x)) bits += step;
    double middle = (magnitude(bits) + magnitude(bits + 1)) / 2;
    if (bits < kInfinity && (fabs(x) > middle || (fabs(x) == middle && bits % 2))) ++bits;
    bits = x != x ? 0x7fff : bits | std::signbit(x) << 15;
  }
  operator float() const {
    unsigned size = bits & 0x7fff;
    return (bits >> 15 ? -1 : 1) * (size > kInfinity ? NAN : size == kInfinity ? INFINITY : magnitude(size));
  }
  friend Half operator+(Half a, Half b) { return Half(float(a) + float(b)); }

  static double magnitude(unsigned bits) {
    unsigned exponent = bits >> Fraction, fraction = bits % (1 << Fraction);
    return exponent ? ldexp(fraction + (1 << Fraction), kLeastExponent + exponent - 1) : ldexp(fraction, kLeastExponent);
  }

  unsigned short bits;
};
template <class T> struct alignas(4) Pair {
  Pair() = default;
  Pair(T x, T y) : x(x), y(y) {}
  T x, y;
};
}  // namespace oracle

#define ORACLE_HALF(T, name, fraction) \
  using T = oracle::Half<fraction>; \
  using T##_raw = T::Raw; \
  using T##2 = oracle::Pair<T>; \
  inline float __##name##2float(T a) { return a; } \
  inline T __float2##name(float x) { return T(x); } \
  inline short __##name##_as_short(T a) { return a.bits; } \
  inline T __short_as_##name(short bits) { return T::Raw{(unsigned short)bits}; } \
  inline T __ushort_as_##name(unsigned short bits) { return T::Raw{bits}; }
