// What numeric_limits says of a format of 16 bits, for a class that is made from a float.
#pragma once

#include "../qualifiers.h"

namespace __uw {

template <class Half, int Digits, int MaxExponent>
struct HalfLimits {
  static constexpr bool is_specialized = true, is_signed = true, is_bounded = true;
  static constexpr bool is_integer = false, is_exact = false, is_modulo = false;
  static constexpr bool has_infinity = true, has_quiet_NaN = true;
  static constexpr int digits = Digits, radix = 2, max_exponent = MaxExponent, min_exponent = 3 - MaxExponent;

  static constexpr Half max() { return Largest; }
  static constexpr Half lowest() { return -Largest; }
  static constexpr Half min() { return Least; }
  static constexpr Half denorm_min() { return Least * Gap; }
  static constexpr Half epsilon() { return Gap; }
  static constexpr Half infinity() { return __builtin_inff(); }
  static constexpr Half quiet_NaN() { return __builtin_nanf(""); }

 private:
  static constexpr float Gap = 1.0f / (1 << (Digits - 1));
  static constexpr float Least = MaxExponent == 16 ? 0x1p-14f : 0x1p-126f;
  static constexpr float Largest = (2 - Gap) * 2 / Least;
};

template <class Half>
using Float16Limits = HalfLimits<Half, 11, 16>;
template <class Half>
using BFloat16Limits = HalfLimits<Half, 8, 128>;

}  // namespace __uw
