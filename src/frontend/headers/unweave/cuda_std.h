// libcu++. cuda::std is the C++ library, of which device code can call whatever is constexpr.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

#include <bits/stl_algobase.h>
#include <bits/stl_function.h>

#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "half/limits.h"

struct __half;
struct __nv_bfloat16;

namespace __uw {

#define UNWEAVE_LOAD(T, type)                                       \
  UNWEAVE_BUILTIN T __uw_load_##type##_volatile_block(const void*); \
  UNWEAVE_DEVICE T loadInBlock(const T* address) { return __uw_load_##type##_volatile_block(address); }
UNWEAVE_LOAD(int, i32)
UNWEAVE_LOAD(long, i64)
UNWEAVE_LOAD(float, f32)
UNWEAVE_LOAD(double, f64)
#undef UNWEAVE_LOAD

}  // namespace __uw

namespace cuda {

namespace std {
using namespace ::std;

template <class T>
struct numeric_limits : ::std::numeric_limits<T> {};
template <class T>
struct numeric_limits<const T> : numeric_limits<T> {};
template <>
struct numeric_limits<__half> : __uw::Float16Limits<__half> {};
template <>
struct numeric_limits<__nv_bfloat16> : __uw::BFloat16Limits<__nv_bfloat16> {};
}  // namespace std

template <class A, class B = A>
UNWEAVE_ANYWHERE constexpr ::std::common_type_t<A, B> ceil_div(A a, B b) {
  return a / b + (a % b != 0);
}

#define UNWEAVE_CHOICE(name, chosen)                                                   \
  template <class T = void>                                                            \
  struct name {                                                                        \
    UNWEAVE_ANYWHERE constexpr T operator()(T a, T b) const { return chosen; }         \
  };                                                                                   \
  template <>                                                                          \
  struct name<void> {                                                                  \
    template <class A, class B>                                                        \
    UNWEAVE_ANYWHERE constexpr ::std::common_type_t<A, B> operator()(A a, B b) const { \
      return chosen;                                                                   \
    }                                                                                  \
  };
UNWEAVE_CHOICE(maximum, a < b ? b : a)
UNWEAVE_CHOICE(minimum, a < b ? a : b)
#undef UNWEAVE_CHOICE

enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread = 10 };
enum memory_order {
  memory_order_relaxed,
  memory_order_consume,
  memory_order_acquire,
  memory_order_release,
  memory_order_acq_rel,
  memory_order_seq_cst
};

template <class T, thread_scope Scope = thread_scope_system>
class atomic_ref {
  static constexpr bool IsForBlock = Scope >= thread_scope_block;

 public:
  UNWEAVE_DEVICE explicit atomic_ref(T& value) : address_(&value) {}

#define UNWEAVE_ORDERED(Result, name, operation)                                                                       \
  UNWEAVE_DEVICE Result name(T value, memory_order order = memory_order_seq_cst) const {                               \
    return Result(                                                                                                     \
        ordered(order, [&] { return IsForBlock ? operation##_block(address_, value) : operation(address_, value); })); \
  }
  UNWEAVE_ORDERED(void, store, atomicExch)
  UNWEAVE_ORDERED(T, exchange, atomicExch)
  UNWEAVE_ORDERED(T, fetch_add, atomicAdd)
  UNWEAVE_ORDERED(T, fetch_and, atomicAnd)
  UNWEAVE_ORDERED(T, fetch_or, atomicOr)
  UNWEAVE_ORDERED(T, fetch_xor, atomicXor)
  UNWEAVE_ORDERED(T, fetch_min, atomicMin)
  UNWEAVE_ORDERED(T, fetch_max, atomicMax)
#undef UNWEAVE_ORDERED
  UNWEAVE_DEVICE T fetch_sub(T value, memory_order order = memory_order_seq_cst) const {
    return fetch_add(T(0) - value, order);
  }
  UNWEAVE_DEVICE T load(memory_order order = memory_order_seq_cst) const {
    return ordered(order, [&]() -> T {
      using Word =
          ::std::conditional_t<::std::is_floating_point_v<T>, T, ::std::conditional_t<sizeof(T) == 4, int, long>>;
      if constexpr (IsForBlock && ::std::is_arithmetic_v<T> && sizeof(T) >= 4)
        return __uw::loadInBlock(reinterpret_cast<const Word*>(address_));
      else
        return *static_cast<volatile T*>(address_);
    });
  }

 private:
  template <class Access>
  static UNWEAVE_DEVICE T ordered(memory_order order, Access access) {
    auto fence = [&] {
      if (order != memory_order_relaxed) IsForBlock ? __threadfence_block() : __threadfence();
    };
    fence();
    T result = access();
    fence();
    return result;
  }

  T* address_;
};

}  // namespace cuda
