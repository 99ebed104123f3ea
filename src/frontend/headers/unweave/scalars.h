// A value of any type as the scalars that the IR's operations take.
#pragma once

#include <cuda_runtime.h>

namespace __uw {

/// Applies a function to each scalar of a value. A struct that is not a vector of floats goes as `Word`s.
template <class Word = int, class T, class Function>
UNWEAVE_DEVICE T mapScalars(T value, Function function) {
  if constexpr (__is_arithmetic(T)) {
    return function(value);
  } else {
    constexpr bool holdsFloats = __is_same(T, float2) || __is_same(T, float3) || __is_same(T, float4);
    constexpr bool holdsDoubles = __is_same(T, double2) || __is_same(T, double3) || __is_same(T, double4);
    using Scalar = decltype(__builtin_choose_expr(holdsFloats, 0.0f, __builtin_choose_expr(holdsDoubles, 0.0, Word())));
    Scalar scalars[(sizeof(T) + sizeof(Scalar) - 1) / sizeof(Scalar)] = {};
    __builtin_memcpy(scalars, &value, sizeof value);
    for (Scalar& scalar : scalars) scalar = function(scalar);
    __builtin_memcpy(&value, scalars, sizeof value);
    return value;
  }
}

}  // namespace __uw
