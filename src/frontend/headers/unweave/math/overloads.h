// Calls with integer or mixed arguments, which compute in double, and the names in std.
#pragma once

namespace __uw {

template <bool>
struct Only {};
template <>
struct Only<true> {
  using Type = int;
};

template <class... Types>
using IfNumbers = typename Only<(... && (__is_arithmetic(Types) || __is_enum(Types)))>::Type;

}  // namespace __uw

// Each of these gives a function the template that promotes its arguments.
#define UNWEAVE_ONE(name)                    \
  template <class X, __uw::IfNumbers<X> = 0> \
  UNWEAVE_MATH auto name(X x) {              \
    return name(double(x));                  \
  }
#define UNWEAVE_TWO(name)                                \
  template <class X, class Y, __uw::IfNumbers<X, Y> = 0> \
  UNWEAVE_MATH auto name(X x, Y y) {                     \
    return name(double(x), double(y));                   \
  }
#define UNWEAVE_THREE(name)                                          \
  template <class X, class Y, class Z, __uw::IfNumbers<X, Y, Z> = 0> \
  UNWEAVE_MATH double name(X x, Y y, Z z) {                          \
    return name(double(x), double(y), double(z));                    \
  }
#define UNWEAVE_FIRST(name, Second)          \
  template <class X, __uw::IfNumbers<X> = 0> \
  UNWEAVE_MATH double name(X x, Second y) {  \
    return name(double(x), y);               \
  }
#define UNWEAVE_SECOND(name)                 \
  template <class X, __uw::IfNumbers<X> = 0> \
  UNWEAVE_MATH double name(int n, X x) {     \
    return name(n, double(x));               \
  }

#define UNWEAVE_IN_STD(name) \
  namespace std {            \
  using ::name;              \
  }
#define UNWEAVE_STANDARD(promote, name, ...) promote(name, ##__VA_ARGS__) UNWEAVE_IN_STD(name) UNWEAVE_IN_STD(name##f)
#define UNWEAVE_PREDICATE(promote, name) promote(name) UNWEAVE_IN_STD(name)

UNWEAVE_THREE(hypot)
UNWEAVE_STANDARD(UNWEAVE_ONE, fabs)
UNWEAVE_STANDARD(UNWEAVE_ONE, sqrt)
UNWEAVE_STANDARD(UNWEAVE_ONE, floor)
UNWEAVE_STANDARD(UNWEAVE_ONE, ceil)
UNWEAVE_STANDARD(UNWEAVE_ONE, trunc)
UNWEAVE_STANDARD(UNWEAVE_ONE, rint)
UNWEAVE_STANDARD(UNWEAVE_ONE, nearbyint)
UNWEAVE_STANDARD(UNWEAVE_ONE, round)
UNWEAVE_STANDARD(UNWEAVE_ONE, lrint)
UNWEAVE_STANDARD(UNWEAVE_ONE, llrint)
UNWEAVE_STANDARD(UNWEAVE_ONE, lround)
UNWEAVE_STANDARD(UNWEAVE_ONE, llround)
UNWEAVE_STANDARD(UNWEAVE_ONE, exp)
UNWEAVE_STANDARD(UNWEAVE_ONE, exp2)
UNWEAVE_STANDARD(UNWEAVE_ONE, expm1)
UNWEAVE_STANDARD(UNWEAVE_ONE, log)
UNWEAVE_STANDARD(UNWEAVE_ONE, log2)
UNWEAVE_STANDARD(UNWEAVE_ONE, log10)
UNWEAVE_STANDARD(UNWEAVE_ONE, log1p)
UNWEAVE_STANDARD(UNWEAVE_ONE, logb)
UNWEAVE_STANDARD(UNWEAVE_ONE, ilogb)
UNWEAVE_STANDARD(UNWEAVE_ONE, cbrt)
UNWEAVE_STANDARD(UNWEAVE_ONE, sin)
UNWEAVE_STANDARD(UNWEAVE_ONE, cos)
UNWEAVE_STANDARD(UNWEAVE_ONE, tan)
UNWEAVE_STANDARD(UNWEAVE_ONE, asin)
UNWEAVE_STANDARD(UNWEAVE_ONE, acos)
UNWEAVE_STANDARD(UNWEAVE_ONE, atan)
UNWEAVE_STANDARD(UNWEAVE_ONE, sinh)
UNWEAVE_STANDARD(UNWEAVE_ONE, cosh)
UNWEAVE_STANDARD(UNWEAVE_ONE, tanh)
UNWEAVE_STANDARD(UNWEAVE_ONE, asinh)
UNWEAVE_STANDARD(UNWEAVE_ONE, acosh)
UNWEAVE_STANDARD(UNWEAVE_ONE, atanh)
UNWEAVE_STANDARD(UNWEAVE_ONE, erf)
UNWEAVE_STANDARD(UNWEAVE_ONE, erfc)
UNWEAVE_STANDARD(UNWEAVE_ONE, lgamma)
UNWEAVE_STANDARD(UNWEAVE_ONE, tgamma)
UNWEAVE_STANDARD(UNWEAVE_TWO, fmin)
UNWEAVE_STANDARD(UNWEAVE_TWO, fmax)
UNWEAVE_STANDARD(UNWEAVE_TWO, fdim)
UNWEAVE_STANDARD(UNWEAVE_TWO, copysign)
UNWEAVE_STANDARD(UNWEAVE_TWO, pow)
UNWEAVE_STANDARD(UNWEAVE_TWO, atan2)
UNWEAVE_STANDARD(UNWEAVE_TWO, hypot)
UNWEAVE_STANDARD(UNWEAVE_TWO, fmod)
UNWEAVE_STANDARD(UNWEAVE_TWO, remainder)
UNWEAVE_STANDARD(UNWEAVE_TWO, nextafter)
UNWEAVE_STANDARD(UNWEAVE_THREE, fma)
UNWEAVE_STANDARD(UNWEAVE_FIRST, ldexp, int)
UNWEAVE_STANDARD(UNWEAVE_FIRST, scalbn, int)
UNWEAVE_STANDARD(UNWEAVE_FIRST, scalbln, long)
UNWEAVE_STANDARD(UNWEAVE_FIRST, frexp, int*)
UNWEAVE_PREDICATE(UNWEAVE_ONE, isnan)
UNWEAVE_PREDICATE(UNWEAVE_ONE, isinf)
UNWEAVE_PREDICATE(UNWEAVE_ONE, isfinite)
UNWEAVE_PREDICATE(UNWEAVE_ONE, isnormal)
UNWEAVE_PREDICATE(UNWEAVE_ONE, signbit)
UNWEAVE_PREDICATE(UNWEAVE_ONE, fpclassify)
UNWEAVE_PREDICATE(UNWEAVE_TWO, isless)
UNWEAVE_PREDICATE(UNWEAVE_TWO, islessequal)
UNWEAVE_PREDICATE(UNWEAVE_TWO, isgreater)
UNWEAVE_PREDICATE(UNWEAVE_TWO, isgreaterequal)
UNWEAVE_PREDICATE(UNWEAVE_TWO, islessgreater)
UNWEAVE_PREDICATE(UNWEAVE_TWO, isunordered)
UNWEAVE_ONE(exp10)
UNWEAVE_ONE(rsqrt)
UNWEAVE_ONE(rcbrt)
UNWEAVE_ONE(sinpi)
UNWEAVE_ONE(cospi)
UNWEAVE_ONE(erfcx)
UNWEAVE_ONE(erfinv)
UNWEAVE_ONE(erfcinv)
UNWEAVE_ONE(normcdf)
UNWEAVE_ONE(normcdfinv)
UNWEAVE_ONE(cyl_bessel_i0)
UNWEAVE_ONE(cyl_bessel_i1)
UNWEAVE_ONE(j0)
UNWEAVE_ONE(j1)
UNWEAVE_ONE(y0)
UNWEAVE_ONE(y1)
UNWEAVE_SECOND(jn)
UNWEAVE_SECOND(yn)

#undef UNWEAVE_ONE
#undef UNWEAVE_TWO
#undef UNWEAVE_THREE
#undef UNWEAVE_FIRST
#undef UNWEAVE_SECOND
#undef UNWEAVE_IN_STD
#undef UNWEAVE_STANDARD
#undef UNWEAVE_PREDICATE

UNWEAVE_MATH double min(float x, double y) { return fmin(x, y); }
UNWEAVE_MATH double min(double x, float y) { return fmin(x, y); }
UNWEAVE_MATH double max(float x, double y) { return fmax(x, y); }
UNWEAVE_MATH double max(double x, float y) { return fmax(x, y); }

// The system's <stdlib.h> declares these for the host, so each side needs a definition of its own.
#define UNWEAVE_INTEGER_ABS(name, Integer)                                                              \
  extern "C" __host__ inline __attribute__((always_inline, nodebug)) Integer name(Integer x) noexcept { \
    return x < 0 ? -x : x;                                                                              \
  }                                                                                                     \
  static __device__ inline __attribute__((always_inline, nodebug)) Integer name(Integer x) noexcept {   \
    return x < 0 ? 0 - (unsigned Integer)x : x;                                                         \
  }
UNWEAVE_INTEGER_ABS(abs, int)
UNWEAVE_INTEGER_ABS(labs, long)
UNWEAVE_INTEGER_ABS(llabs, long long)
#undef UNWEAVE_INTEGER_ABS
UNWEAVE_MATH long abs(long x) { return labs(x); }
UNWEAVE_MATH long long abs(long long x) { return llabs(x); }

// Keeps libstdc++ from defining std::abs a second time.
#define _GLIBCXX_BITS_STD_ABS_H

namespace std {
using ::abs, ::labs, ::llabs, ::modf, ::modff, ::remquo, ::remquof, ::nan, ::nanf, ::float_t, ::double_t;
}
