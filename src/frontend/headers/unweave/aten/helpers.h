// The macros and small functions that PyTorch's own kernels are written with.
#pragma once

#include "halves.h"

#define C10_HOST __host__
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_NOINLINE
#define C10_RESTRICT __restrict__
#define C10_UNUSED [[maybe_unused]]
#define C10_NODISCARD [[nodiscard]]
#define C10_LIKELY(condition) (static_cast<bool>(condition))
#define C10_UNLIKELY(condition) (static_cast<bool>(condition))
#define C10_WARP_SIZE 32
#define C10_MAX_THREADS_PER_BLOCK(threads) ((threads) <= 1024 ? (threads) : 256)
#define C10_LAUNCH_BOUNDS_0 __launch_bounds__(256, 4)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(C10_MAX_THREADS_PER_BLOCK(threads))
#define C10_LAUNCH_BOUNDS_2(threads, blocks) C10_LAUNCH_BOUNDS_1(threads)
#define C10_API
#define C10_EXPORT
#define TORCH_API
#define C10_CUDA_CHECK(call) static_cast<void>(call)
#define AT_CUDA_CHECK(call) static_cast<void>(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() static_cast<void>(0)

#define CUDA_KERNEL_ASSERT(condition) \
  if (!(condition)) __uw_fail("assertion failed: ", #condition)
#define CUDA_KERNEL_ASSERT_MSG(condition, message) \
  if (!(condition)) __uw_fail("assertion failed: ", message)

// Many extensions define these for themselves, and a macro may be redefined.
#define CUDA_KERNEL_LOOP_TYPE(i, n, Index)                             \
  int64_t __uw_index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; \
  for (Index i = __uw_index; __uw_index < (n); __uw_index += blockDim.x * gridDim.x, i = __uw_index)
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)

namespace at {

template <class T>
UNWEAVE_ANYWHERE bool _isnan(T value) {
  return value != value;
}

template <class T>
struct numeric_limits : std::numeric_limits<T> {
  using Limits = std::numeric_limits<T>;
  static constexpr T upper_bound() { return Limits::has_infinity ? Limits::infinity() : Limits::max(); }
  static UNWEAVE_ANYWHERE T lower_bound() { return Limits::has_infinity ? T(-Limits::infinity()) : Limits::lowest(); }
};

namespace cuda::detail {
constexpr int CUDA_NUM_THREADS = 1024;
}
namespace native {}

}  // namespace at

namespace c10::cuda::compat {
using ::abs, ::ceil, ::copysign, ::exp, ::floor, ::log, ::log1p, ::max, ::min, ::normcdf, ::pow, ::rsqrt, ::sincos,
    ::sqrt, ::tan, ::tanh;
}
