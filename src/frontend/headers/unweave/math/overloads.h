// Calls with integer or mixed arguments, which compute in double, and the names in std.
#pragma once

// These promote arguments as UNWEAVE_ONE does.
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
UNWEAVE_STANDARD(UNWEAVE_ONE, lrint)
UNWEAVE_STANDARD(UNWEAVE_ONE, llrint)
UNWEAVE_STANDARD(UNWEAVE_ONE, lround)
UNWEAVE_STANDARD(UNWEAVE_ONE, llround)
UNWEAVE_STANDARD(UNWEAVE_ONE, ilogb)
UNWEAVE_STANDARD(UNWEAVE_TWO, fdim)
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
UNWEAVE_ONE(j0)
UNWEAVE_ONE(j1)
UNWEAVE_ONE(y0)
UNWEAVE_ONE(y1)
UNWEAVE_SECOND(jn)
UNWEAVE_SECOND(yn)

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
using ::fabs, ::fabsf, ::sqrt, ::sqrtf, ::floor, ::floorf, ::ceil, ::ceilf, ::trunc, ::truncf, ::rint, ::rintf,
    ::nearbyint, ::nearbyintf, ::round, ::roundf, ::exp, ::expf, ::exp2, ::exp2f, ::expm1, ::expm1f, ::log, ::logf,
    ::log2, ::log2f, ::log10, ::log10f, ::log1p, ::log1pf, ::logb, ::logbf, ::cbrt, ::cbrtf, ::sin, ::sinf, ::cos,
    ::cosf, ::tan, ::tanf, ::asin, ::asinf, ::acos, ::acosf, ::atan, ::atanf, ::sinh, ::sinhf, ::cosh, ::coshf, ::tanh,
    ::tanhf, ::asinh, ::asinhf, ::acosh, ::acoshf, ::atanh, ::atanhf, ::erf, ::erff, ::erfc, ::erfcf, ::lgamma,
    ::lgammaf, ::tgamma, ::tgammaf, ::fmin, ::fminf, ::fmax, ::fmaxf, ::copysign, ::copysignf, ::pow, ::powf, ::atan2,
    ::atan2f, ::hypot, ::hypotf, ::fmod, ::fmodf, ::remainder, ::remainderf, ::nextafter, ::nextafterf;
}  // namespace std
