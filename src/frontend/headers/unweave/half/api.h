// This file is included once for each format, as __Half and __Pair, whose values are held as __Storage.
// UNWEAVE_NAMED puts the format's name into that of a function.

struct alignas(2) UNWEAVE_RAW(_raw) {
  unsigned short x;
};
struct alignas(4) UNWEAVE_RAW(2_raw) {
  unsigned short x, y;
};

struct __Half {
  __Half() = default;
  UNWEAVE_ANYWHERE constexpr __Half(float x) : __x(x) {}
  UNWEAVE_ANYWHERE __Half(double x) : __x(__uw::roundToOdd(x)) {}
  template <class T, char (*)[__is_integral(T) || __is_enum(T) ? 1 : -1] = nullptr>
  UNWEAVE_ANYWHERE __Half(T x) : __x(__uw::fromInteger(x)) {}
  template <class T, decltype(T::__x)* = nullptr>
  UNWEAVE_ANYWHERE explicit __Half(T other) : __x(float(other)) {}
  UNWEAVE_ANYWHERE constexpr __Half(UNWEAVE_RAW(_raw) raw) : __x(__builtin_bit_cast(__Storage, raw.x)) {}

  UNWEAVE_ANYWHERE operator float() const { return __x; }
  UNWEAVE_ANYWHERE operator float() const volatile { return __x; }
  template <class T, char (*)[__is_integral(T) && !__is_same(T, bool) ? 1 : -1] = nullptr,
            char (*)[sizeof(T) < 4 ? 1 : -1] = nullptr>
  UNWEAVE_ANYWHERE operator T() const {
    return __uw::toInteger<T>(__x);
  }
  UNWEAVE_ANYWHERE operator UNWEAVE_RAW(_raw)() const { return {__builtin_bit_cast(unsigned short, __x)}; }
  template <class = void>
  UNWEAVE_ANYWHERE void operator=(__Half other) volatile {
    __x = other.__x;
  }

  __Storage __x;
};

struct alignas(4) __Pair {
  __Pair() = default;
  UNWEAVE_ANYWHERE constexpr __Pair(__Half low, __Half high) : x(low), y(high) {}
  UNWEAVE_ANYWHERE __Pair(UNWEAVE_RAW(2_raw) raw) : x(UNWEAVE_RAW(_raw){raw.x}), y(UNWEAVE_RAW(_raw){raw.y}) {}
  UNWEAVE_ANYWHERE operator UNWEAVE_RAW(2_raw)() const { return __builtin_bit_cast(UNWEAVE_RAW(2_raw), *this); }

  __Half x, y;
};

#include "conversions.h"
#include "functions.h"

#undef __Half
#undef __Pair
#undef __Storage
#undef UNWEAVE_NAMED
#undef UNWEAVE_RAW
