// libcu++. cuda::std is the C++ library, of which device code can call whatever is constexpr.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

#include <bits/stl_algobase.h>
#include <bits/stl_function.h>

#include <limits>
#include <type_traits>
#include <utility>

namespace cuda {

namespace std {
using namespace ::std;
}

template <class A, class B = A>
UNWEAVE_ANYWHERE constexpr ::std::common_type_t<A, B> ceil_div(A a, B b) {
  return a / b + (a % b != 0);
}

template <class T = void>
struct maximum {
  template <class A, class B>
  UNWEAVE_ANYWHERE constexpr ::std::common_type_t<A, B> operator()(A a, B b) const {
    return a < b ? b : a;
  }
};

template <class T = void>
struct minimum {
  template <class A, class B>
  UNWEAVE_ANYWHERE constexpr ::std::common_type_t<A, B> operator()(A a, B b) const {
    return b < a ? b : a;
  }
};

enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread };
enum memory_order {
  memory_order_relaxed,
  memory_order_consume,
  memory_order_acquire,
  memory_order_release,
  memory_order_acq_rel,
  memory_order_seq_cst
};

template <class T, thread_scope = thread_scope_system>
class atomic_ref {
 public:
  UNWEAVE_DEVICE explicit atomic_ref(T& value) : address_(&value) {}

#define UNWEAVE_ORDERED(Result, name, operation)                                         \
  UNWEAVE_DEVICE Result name(T value, memory_order order = memory_order_seq_cst) const { \
    return Result(ordered(order, [&] { return operation(address_, value); }));           \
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
    return ordered(order, [&] { return *static_cast<volatile T*>(address_); });
  }

 private:
  template <class Access>
  static UNWEAVE_DEVICE T ordered(memory_order order, Access access) {
    if (order != memory_order_relaxed) __threadfence();
    T result = access();
    if (order != memory_order_relaxed) __threadfence();
    return result;
  }

  T* address_;
};

}  // namespace cuda
