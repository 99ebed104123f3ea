// Lets a shared library offer kernels and host functions to ctypes:
//
//   extern "C" void run(oracle::Span* arguments, const unsigned* shape) { oracle::invoke(kernel, arguments, shape); }
//
// Each argument is the bytes of an array, or those of a scalar as a double. The shape is the grid, the block and the
// dynamic shared bytes, or null for a host function.
#pragma once
#include <tuple>
#include "cuda_runtime.h"

namespace oracle {

template <class P> P value_of(Span& argument, char*& copy) {
  if constexpr (std::is_pointer_v<P>) return (P)(copy = (char*)memcpy(allocate(argument.size), argument.data, argument.size));
  else return P(*(double*)argument.data);
}

template <class... P> void invoke(void (*entry)(P...), Span* arguments, const unsigned* shape) {
  char* copies[sizeof...(P)] = {};
  size_t next = 0;
  std::tuple<P...> values{(++next, value_of<P>(arguments[next - 1], copies[next - 1]))...};
  auto call = [&] { std::apply(entry, values); };
  if (shape) run_grid({shape[0], shape[1], shape[2]}, {shape[3], shape[4], shape[5]}, shape[6], false, call);
  else call();
  for (size_t i = 0; i < sizeof...(P); ++i) {
    if (!copies[i]) continue;
    memcpy(arguments[i].data, copies[i], arguments[i].size);
    allocations.erase(copies[i]);
    free(copies[i] - kGuard);
  }
}

}  // namespace oracle
