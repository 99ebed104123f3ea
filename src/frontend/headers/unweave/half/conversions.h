// Conversions of __Half and __Pair, and the moves between their halves.

#define UNWEAVE_DEFINE(Result, before, after, parameters, ...) \
  UNWEAVE_ANYWHERE Result UNWEAVE_NAMED(before, after) parameters { return __VA_ARGS__; }

UNWEAVE_DEFINE(float, __, 2float, (__Half a), a)
UNWEAVE_DEFINE(__Half, __float2, , (float x), x)
UNWEAVE_DEFINE(__Half, __double2, , (double x), x)
UNWEAVE_DEFINE(__Half, __float2, _rn, (float x), x)
UNWEAVE_DEFINE(__Half, __float2, _ru, (float x), __uw::roundToward<__Storage>(x, 1))
UNWEAVE_DEFINE(__Half, __float2, _rd, (float x), __uw::roundToward<__Storage>(x, -1))
UNWEAVE_DEFINE(__Half, __float2, _rz, (float x), __uw::roundToward<__Storage>(x, -x))

#define UNWEAVE_ROUNDED(name, Integer, mode, toWhole)                                          \
  UNWEAVE_DEFINE(Integer, __, 2##name##mode, (__Half a), __uw::toInteger<Integer>(toWhole(a))) \
  UNWEAVE_DEFINE(__Half, __##name##2, mode, (Integer x), UNWEAVE_NAMED(__float2, mode)(__uw::fromInteger(x)))
#define UNWEAVE_INTEGER(name, Integer)        \
  UNWEAVE_ROUNDED(name, Integer, _rn, rintf)  \
  UNWEAVE_ROUNDED(name, Integer, _ru, ceilf)  \
  UNWEAVE_ROUNDED(name, Integer, _rd, floorf) \
  UNWEAVE_ROUNDED(name, Integer, _rz, float)
UNWEAVE_INTEGER(short, short)
UNWEAVE_INTEGER(ushort, unsigned short)
UNWEAVE_INTEGER(int, int)
UNWEAVE_INTEGER(uint, unsigned)
UNWEAVE_INTEGER(ll, long long)
UNWEAVE_INTEGER(ull, unsigned long long)
UNWEAVE_DEFINE(signed char, __, 2char_rz, (__Half a), __uw::toInteger<signed char>(a))
UNWEAVE_DEFINE(unsigned char, __, 2uchar_rz, (__Half a), __uw::toInteger<unsigned char>(a))

UNWEAVE_DEFINE(short, __, _as_short, (__Half a), __builtin_bit_cast(short, a.__x))
UNWEAVE_DEFINE(unsigned short, __, _as_ushort, (__Half a), __builtin_bit_cast(unsigned short, a.__x))
UNWEAVE_DEFINE(__Half, __ushort_as_, , (unsigned short bits), UNWEAVE_RAW(_raw){bits})
UNWEAVE_DEFINE(__Half, __short_as_, , (short bits), UNWEAVE_RAW(_raw){(unsigned short)bits})

UNWEAVE_DEFINE(__Pair, make_, 2, (__Half low, __Half high), {low, high})
UNWEAVE_DEFINE(__Pair, __halves2, 2, (__Half low, __Half high), {low, high})
UNWEAVE_DEFINE(__Pair, __floats2, 2_rn, (float low, float high), {low, high})
UNWEAVE_DEFINE(__Pair, __float2, 2_rn, (float x), {x, x})
UNWEAVE_DEFINE(__Pair, __float22, 2_rn, (float2 v), {v.x, v.y})
UNWEAVE_DEFINE(float2, __, 22float2, (__Pair a), {a.x, a.y})
UNWEAVE_DEFINE(__Half, __low2, , (__Pair a), a.x)
UNWEAVE_DEFINE(__Half, __high2, , (__Pair a), a.y)
UNWEAVE_DEFINE(__Pair, __low2, 2, (__Pair a), {a.x, a.x})
UNWEAVE_DEFINE(__Pair, __high2, 2, (__Pair a), {a.y, a.y})
UNWEAVE_DEFINE(__Pair, __lows2, 2, (__Pair a, __Pair b), {a.x, b.x})
UNWEAVE_DEFINE(__Pair, __highs2, 2, (__Pair a, __Pair b), {a.y, b.y})
UNWEAVE_ANYWHERE __Pair __lowhigh2highlow(__Pair a) { return {a.y, a.x}; }
UNWEAVE_ANYWHERE float __low2float(__Pair a) { return a.x; }
UNWEAVE_ANYWHERE float __high2float(__Pair a) { return a.y; }

#undef UNWEAVE_INTEGER
#undef UNWEAVE_ROUNDED
#undef UNWEAVE_DEFINE
