// Extensions often define these for themselves, so they come only with the headers of PyTorch that have them.
#pragma once

#include "../aten.h"

#define UNWEAVE_SHUFFLE(name, shuffle, Lane)                                                    \
  template <class T>                                                                            \
  UNWEAVE_DEVICE T name(T value, Lane lane, int width = warpSize, unsigned mask = 0xffffffff) { \
    return shuffle(mask, at::opmath_type<T>(value), lane, width);                               \
  }
UNWEAVE_SHUFFLE(WARP_SHFL, __shfl_sync, int)
UNWEAVE_SHUFFLE(WARP_SHFL_UP, __shfl_up_sync, unsigned)
UNWEAVE_SHUFFLE(WARP_SHFL_DOWN, __shfl_down_sync, unsigned)
UNWEAVE_SHUFFLE(WARP_SHFL_XOR, __shfl_xor_sync, int)
#undef UNWEAVE_SHUFFLE

UNWEAVE_DEVICE unsigned WARP_BALLOT(int predicate, unsigned mask = 0xffffffff) {
  return __ballot_sync(mask, predicate);
}
UNWEAVE_DEVICE void WARP_SYNC(unsigned mask = 0xffffffff) { __syncwarp(mask); }

namespace at {

template <class T>
UNWEAVE_ANYWHERE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
UNWEAVE_ANYWHERE constexpr T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

}  // namespace at
