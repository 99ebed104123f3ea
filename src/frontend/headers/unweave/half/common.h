// What the two formats of 16 bits share. Each computes in float and rounds the result, which for a sum, a product, a
// quotient or a root is the same as rounding once.
#pragma once

#include <cuda_runtime.h>

extern "C" __host__ __device__ __attribute__((const, nothrow)) float __uw_surrogate_f32(float value, float derivative);
UNWEAVE_BUILTIN _Float16 __uw_atomic_add_f16(void*, _Float16);
UNWEAVE_BUILTIN __bf16 __uw_atomic_add_bf16(void*, __bf16);

namespace __uw {

UNWEAVE_DEVICE _Float16 atomicAddHalf(_Float16* address, _Float16 x) { return __uw_atomic_add_f16(address, x); }
UNWEAVE_DEVICE __bf16 atomicAddHalf(__bf16* address, __bf16 x) { return __uw_atomic_add_bf16(address, x); }

/// A float that rounds to fewer bits just as `x` does, because its last bit is set if it is not exact.
UNWEAVE_ANYWHERE float roundToOdd(double x) {
  float chopped = round_rz(x);
  return __uw_surrogate_f32(__uint_as_float(__float_as_uint(chopped) | (chopped != x)), float(x));
}

/// Rounds up if `direction` is positive, and down otherwise.
template <class Storage>
UNWEAVE_ANYWHERE float roundToward(float x, float direction) {
  Storage nearest = x;
  bool hasMissed = direction > 0 ? float(nearest) < x : float(nearest) > x;
  short bits = __builtin_bit_cast(short, nearest);
  bits += (direction > 0) == (bits >= 0) ? hasMissed : -hasMissed;
  return __uw_surrogate_f32(__builtin_bit_cast(Storage, bits), x);
}

template <class Integer>
UNWEAVE_ANYWHERE float fromInteger(Integer x) {
  if constexpr (sizeof x == 8) {
    // What a double has no room for is first rounded to odd as well.
    auto exact = +x;
    decltype(exact) odd = (exact | ((exact & 0x7ff) + 0x7ff)) & ~0x7ffl;
    return roundToOdd(fabs(double(exact)) < 0x1p53 ? exact : odd);
  } else {
    return sizeof x <= 2 ? float(x) : roundToOdd(x);
  }
}

/// As a GPU converts a half: it saturates even to 8 or 16 bits, where a cast of a float wraps around.
template <class Integer>
UNWEAVE_ANYWHERE Integer toInteger(float x) {
  if constexpr (sizeof(Integer) < 4) {
    constexpr int count = 1 << 8 * sizeof(Integer), least = Integer(-1) < 0 ? -count / 2 : 0;
    return min(max(int(x), least), least + count - 1);
  } else {
    return sizeof(Integer) == 8 && x != x ? Integer(1ull << 63) : Integer(x);
  }
}

}  // namespace __uw

#define UNWEAVE_HALF_OPERATOR(T, symbol, function)                        \
  UNWEAVE_ANYWHERE T operator symbol(T a, T b) { return function(a, b); } \
  UNWEAVE_ANYWHERE T& operator symbol## = (T & a, T b) { return a = function(a, b); }
#define UNWEAVE_HALF_STEP(T, symbol, function)                                            \
  UNWEAVE_ANYWHERE T& operator symbol(T& a) { return a = function(a, __uw_one_like(a)); } \
  UNWEAVE_ANYWHERE T operator symbol(T& a, int) {                                         \
    T old = a;                                                                            \
    symbol a;                                                                             \
    return old;                                                                           \
  }

/// For a pair, `two` is 2 and `both` is b.
#define UNWEAVE_HALF_OPERATORS(T, two, both, divide)                               \
  UNWEAVE_HALF_OPERATOR(T, +, __hadd##two)                                         \
  UNWEAVE_HALF_OPERATOR(T, -, __hsub##two)                                         \
  UNWEAVE_HALF_OPERATOR(T, *, __hmul##two)                                         \
  UNWEAVE_HALF_OPERATOR(T, /, divide)                                              \
  UNWEAVE_HALF_STEP(T, ++, __hadd##two)                                            \
  UNWEAVE_HALF_STEP(T, --, __hsub##two)                                            \
  UNWEAVE_ANYWHERE T operator+(T a) { return a; }                                  \
  UNWEAVE_ANYWHERE T operator-(T a) { return __hneg##two(a); }                     \
  UNWEAVE_ANYWHERE bool operator==(T a, T b) { return __h##both##eq##two(a, b); }  \
  UNWEAVE_ANYWHERE bool operator!=(T a, T b) { return __h##both##neu##two(a, b); } \
  UNWEAVE_ANYWHERE bool operator<(T a, T b) { return __h##both##lt##two(a, b); }   \
  UNWEAVE_ANYWHERE bool operator>(T a, T b) { return __h##both##gt##two(a, b); }   \
  UNWEAVE_ANYWHERE bool operator<=(T a, T b) { return __h##both##le##two(a, b); }  \
  UNWEAVE_ANYWHERE bool operator>=(T a, T b) { return __h##both##ge##two(a, b); }
