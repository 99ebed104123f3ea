// CUDA's floating-point maths, for host and device code alike. It stands in for the system's <math.h> and <cmath>, so
// that a function is the same operation wherever it is called from.
//
// The front end turns a call of __uw_<mnemonic>_<type> into the operation of that mnemonic, which is never contracted;
// the suffix _approx marks a fast intrinsic. Everything else is composed from those, without looking at a float's bits,
// so that it can be differentiated as it is written.
#pragma once

#include "math/macros.h"

// Without debug information of its own, a function's operations are located at the line that calls it.
#define UNWEAVE_MATH __host__ __device__ inline __attribute__((always_inline, nodebug))
#define UNWEAVE_OPERATION extern "C" __host__ __device__ __attribute__((const, nothrow))

// Defines an overload for the current type, and for float also the name that ends in f.
#define UNWEAVE_FUNCTION(Result, name, parameters, ...) \
  UNWEAVE_MATH Result name parameters __VA_ARGS__ UNWEAVE_IF_FLOAT(UNWEAVE_MATH Result name##f parameters __VA_ARGS__)
// The same for a function that CUDA does not overload, so that its plain name computes in double.
#define UNWEAVE_PLAIN(Result, name, parameters, ...) \
  UNWEAVE_MATH Result UNWEAVE_SUFFIXED(name)         \
  parameters __VA_ARGS__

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

#define __Real float
#define UNWEAVE_SUFFIXED(name) name##f
#define UNWEAVE_TYPED(mnemonic) __uw_##mnemonic##_f32
#define UNWEAVE_IF_FLOAT(...) __VA_ARGS__
#define UNWEAVE_IF_DOUBLE(...)
#include "math/functions.h"
#undef __Real
#undef UNWEAVE_SUFFIXED
#undef UNWEAVE_TYPED
#undef UNWEAVE_IF_FLOAT
#undef UNWEAVE_IF_DOUBLE

#define __Real double
#define UNWEAVE_SUFFIXED(name) name
#define UNWEAVE_TYPED(mnemonic) __uw_##mnemonic##_f64
#define UNWEAVE_IF_FLOAT(...)
#define UNWEAVE_IF_DOUBLE(...) __VA_ARGS__
#include "math/functions.h"
#undef __Real
#undef UNWEAVE_SUFFIXED
#undef UNWEAVE_TYPED
#undef UNWEAVE_IF_FLOAT
#undef UNWEAVE_IF_DOUBLE

#include "math/intrinsics.h"
#include "math/overloads.h"

#undef UNWEAVE_ONE
#undef UNWEAVE_TWO
#undef UNWEAVE_FUNCTION
#undef UNWEAVE_PLAIN
#undef UNWEAVE_OPERATION
#undef UNWEAVE_MATH
