// The parts of the C and C++ libraries that device code may call.
#pragma once

#include "qualifiers.h"

/// Ends the run. Its cause is the two literals joined.
UNWEAVE_BUILTIN void __uw_fail(const char* cause, const char* detail);

extern "C" {
__device__ int printf(const char* format, ...);
__device__ long clock() noexcept;
__device__ long long clock64() noexcept;
__device__ void* malloc(__SIZE_TYPE__ size) noexcept;
__device__ void free(void* pointer) noexcept;
}

static UNWEAVE_DEVICE void* memcpy(void* to, const void* from, __SIZE_TYPE__ size) {
  return __builtin_memcpy(to, from, size);
}
static UNWEAVE_DEVICE void* memmove(void* to, const void* from, __SIZE_TYPE__ size) {
  return __builtin_memmove(to, from, size);
}
static UNWEAVE_DEVICE void* memset(void* to, int byte, __SIZE_TYPE__ size) { return __builtin_memset(to, byte, size); }

/// What the system's `assert` calls.
static UNWEAVE_DEVICE void __assert_fail(const char* expression, const char*, unsigned, const char*) {
  __uw_fail("assertion failed: ", expression);
}
UNWEAVE_DEVICE void __trap() { __uw_fail("the kernel called __trap()", ""); }

// What the library's checked accessors, such as array::at, call in order to throw.
#define UNWEAVE_THROW(name, cause)                 \
  template <class... Details>                      \
  UNWEAVE_DEVICE void __throw_##name(Details...) { \
    __uw_fail(cause, "");                          \
  }
namespace std {
UNWEAVE_THROW(out_of_range_fmt, "an index is out of range")
UNWEAVE_THROW(bad_optional_access, "the optional is empty")
UNWEAVE_THROW(bad_variant_access, "the variant holds another type")
}  // namespace std
#undef UNWEAVE_THROW

#if __cplusplus < 202002L
namespace std {

/// The library's own is not constexpr until C++20, and so belongs to the host.
template <class T>
UNWEAVE_DEVICE void swap(T& a, T& b) {
  if constexpr (__is_array(T)) {
    for (__SIZE_TYPE__ i = 0; i < sizeof a / sizeof a[0]; ++i) swap(a[i], b[i]);
  } else {
    T held = static_cast<T&&>(a);
    a = static_cast<T&&>(b);
    b = static_cast<T&&>(held);
  }
}

}  // namespace std
#endif
