#pragma once

#include "qualifiers.h"

#define UNWEAVE_VECTORS(name, T)                                                         \
  struct name##1 { T x; };                                                               \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                     \
  struct name##3 { T x, y, z; };                                                         \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };          \
  UNWEAVE_ANYWHERE constexpr name##1 make_##name##1(T x) { return {x}; }                 \
  UNWEAVE_ANYWHERE constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  UNWEAVE_ANYWHERE constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  UNWEAVE_ANYWHERE constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

UNWEAVE_VECTORS(char, signed char)
UNWEAVE_VECTORS(uchar, unsigned char)
UNWEAVE_VECTORS(short, short)
UNWEAVE_VECTORS(ushort, unsigned short)
UNWEAVE_VECTORS(int, int)
UNWEAVE_VECTORS(uint, unsigned)
UNWEAVE_VECTORS(long, long)
UNWEAVE_VECTORS(ulong, unsigned long)
UNWEAVE_VECTORS(longlong, long long)
UNWEAVE_VECTORS(ulonglong, unsigned long long)
UNWEAVE_VECTORS(float, float)
UNWEAVE_VECTORS(double, double)
#undef UNWEAVE_VECTORS

struct dim3 {
  UNWEAVE_ANYWHERE constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
#ifndef __CUDA_ARCH__
  /// A wider size that does not fit becomes one that no launch accepts, where it could wrap around to one that does.
  template <class X, class Y = unsigned, class Z = unsigned,
            class = char[__is_integral(X) && __is_integral(Y) && __is_integral(Z) ? 1 : -1]>
  UNWEAVE_ANYWHERE constexpr dim3(X x, Y y = 1, Z z = 1) : x(saturate(x)), y(saturate(y)), z(saturate(z)) {}
  template <class Size>
  UNWEAVE_ANYWHERE static constexpr unsigned saturate(Size size) {
    return sizeof size > 4 && static_cast<unsigned long long>(size) > ~0u ? ~0u : size;
  }
#endif
  UNWEAVE_ANYWHERE constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
  UNWEAVE_ANYWHERE constexpr operator uint3() const { return {x, y, z}; }

  unsigned x, y, z;
};
