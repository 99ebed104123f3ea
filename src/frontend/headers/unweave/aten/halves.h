// at::Half and at::BFloat16, which compute in float, and the types in which sums of each type are kept.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <limits>
#include <type_traits>

#include "../half/limits.h"

#define UNWEAVE_MIXED(Half, symbol, Other, Result, Through)                                       \
  UNWEAVE_ANYWHERE Result operator symbol(Half a, Other b) { return float(a) symbol Through(b); } \
  UNWEAVE_ANYWHERE Result operator symbol(Other a, Half b) { return Through(a) symbol float(b); }
#define UNWEAVE_ARITHMETIC(Half, symbol)                                                                   \
  UNWEAVE_ANYWHERE Half operator symbol(const Half& a, const Half& b) { return float(a) symbol float(b); } \
  UNWEAVE_ANYWHERE Half& operator symbol## = (Half & a, const Half& b) { return a = a symbol b; }          \
  UNWEAVE_ANYWHERE float& operator symbol## = (float& a, const Half& b) { return a symbol## = float(b); }  \
  UNWEAVE_MIXED(Half, symbol, float, float, float)                                                         \
  UNWEAVE_MIXED(Half, symbol, double, double, double)                                                      \
  UNWEAVE_MIXED(Half, symbol, int, Half, (float)(Half))                                                    \
  UNWEAVE_MIXED(Half, symbol, long, Half, (float)(Half))

#define UNWEAVE_HALF(Half, Storage, Native)                                                                           \
  struct Half {                                                                                                       \
    struct from_bits_t {};                                                                                            \
    static UNWEAVE_ANYWHERE constexpr from_bits_t from_bits() { return {}; }                                          \
    Half() = default;                                                                                                 \
    UNWEAVE_ANYWHERE constexpr Half(unsigned short bits, from_bits_t) : __value(__builtin_bit_cast(Storage, bits)) {} \
    UNWEAVE_ANYWHERE constexpr Half(float value) : __value(value) {}                                                  \
    UNWEAVE_ANYWHERE Half(const Native& value) : __value(value.__x) {}                                                \
    UNWEAVE_ANYWHERE constexpr operator float() const { return __value; }                                             \
    template <class T, std::enable_if_t<std::is_same_v<T, Native>, int> = 0>                                          \
    UNWEAVE_ANYWHERE operator T() const {                                                                             \
      return __builtin_bit_cast(Native, __value);                                                                     \
    }                                                                                                                 \
    Storage __value;                                                                                                  \
  };                                                                                                                  \
  UNWEAVE_ANYWHERE Half operator-(const Half& a) { return -float(a); }                                                \
  UNWEAVE_ARITHMETIC(Half, +)                                                                                         \
  UNWEAVE_ARITHMETIC(Half, -)                                                                                         \
  UNWEAVE_ARITHMETIC(Half, *)                                                                                         \
  UNWEAVE_ARITHMETIC(Half, /)                                                                                         \
  UNWEAVE_COMPARISON(Half, ==)                                                                                        \
  UNWEAVE_COMPARISON(Half, !=)                                                                                        \
  UNWEAVE_COMPARISON(Half, <)                                                                                         \
  UNWEAVE_COMPARISON(Half, >)                                                                                         \
  UNWEAVE_COMPARISON(Half, <=)                                                                                        \
  UNWEAVE_COMPARISON(Half, >=)

// PyTorch is built without the operators of __half, which would make these ambiguous.
#define UNWEAVE_COMPARISON(Half, symbol)                                                     \
  UNWEAVE_ANYWHERE bool operator symbol(Half a, Half b) { return float(a) symbol float(b); } \
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>                     \
  UNWEAVE_ANYWHERE bool operator symbol(Half a, T b) {                                       \
    return float(a) symbol b;                                                                \
  }                                                                                          \
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>                     \
  UNWEAVE_ANYWHERE bool operator symbol(T a, Half b) {                                       \
    return a symbol float(b);                                                                \
  }

namespace c10 {
UNWEAVE_HALF(Half, _Float16, __half)
UNWEAVE_HALF(BFloat16, __bf16, __nv_bfloat16)
}  // namespace c10

#undef UNWEAVE_MIXED
#undef UNWEAVE_ARITHMETIC
#undef UNWEAVE_COMPARISON
#undef UNWEAVE_HALF

template <>
struct std::numeric_limits<c10::Half> : __uw::Float16Limits<c10::Half> {};
template <>
struct std::numeric_limits<c10::BFloat16> : __uw::BFloat16Limits<c10::BFloat16> {};

namespace at {

using c10::BFloat16;
using c10::Half;

template <class T>
struct OpMathType {
  using type = std::conditional_t<std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>, float, T>;
};
template <class T>
using opmath_type = typename OpMathType<T>::type;

template <class T, bool IsCuda>
struct AccumulateType {
  using type = std::conditional_t<
      std::is_integral_v<T> && !std::is_same_v<T, bool>, long,
      std::conditional_t<std::is_same_v<T, __half>, float,
                         std::conditional_t<std::is_same_v<T, float> && !IsCuda, double, opmath_type<T>>>>;
};
template <class T, bool IsCuda>
using acc_type = typename AccumulateType<T, IsCuda>::type;

}  // namespace at
