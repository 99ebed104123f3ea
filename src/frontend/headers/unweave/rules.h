// Custom derivatives for unweave. Under any other compiler these change nothing.
//
//   __device__ float quantize(float x, float step) {
//     UNWEAVE_DERIVATIVE(x);
//     return step * rintf(x / step);
//   }
#pragma once

/// As the first statement of a function: differentiate the function as if it were `return surrogate;`.
#ifdef __UNWEAVE__
extern "C" __host__ __device__ __attribute__((nothrow)) bool __uw_is_surrogate();
#define UNWEAVE_DERIVATIVE(...)                  \
  do {                                           \
    if (__uw_is_surrogate()) return __VA_ARGS__; \
  } while (false)
#else
#define UNWEAVE_DERIVATIVE(...)     \
  do {                              \
    if (false) (void)(__VA_ARGS__); \
  } while (false)
#endif

namespace unweave {

/// The same value, with a derivative of zero. T is a number, or a struct of them.
template <class T>
#ifdef __CUDACC__
__host__ __device__
#endif
    inline T stop_gradient(T value) {
  UNWEAVE_DERIVATIVE(T());
  return value;
}

}  // namespace unweave
