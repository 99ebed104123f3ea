// PyTorch's atomic additions, for every type of tensor.
#pragma once

#include "halves.h"

// As a template, each gives way to a function that the source defines for the same type.
#define UNWEAVE_ADD(name, T, ...)              \
  template <class = void>                      \
  UNWEAVE_DEVICE T name(T* address, T value) { \
    return __VA_ARGS__;                        \
  }
#define UNWEAVE_ADD_NEW_TYPE(T, ...)        \
  UNWEAVE_ADD(gpuAtomicAdd, T, __VA_ARGS__) \
  UNWEAVE_ADD(atomicAdd, T, __VA_ARGS__)
UNWEAVE_ADD(gpuAtomicAdd, float, atomicAdd(address, value))
UNWEAVE_ADD(gpuAtomicAdd, double, atomicAdd(address, value))
UNWEAVE_ADD(gpuAtomicAdd, int, atomicAdd(address, value))
UNWEAVE_ADD_NEW_TYPE(long, atomicAdd((long long*)address, value))
UNWEAVE_ADD_NEW_TYPE(c10::Half, float(__uw::atomicAddHalf(&address->__value, value.__value)))
UNWEAVE_ADD_NEW_TYPE(c10::BFloat16, float(__uw::atomicAddHalf(&address->__value, value.__value)))
#undef UNWEAVE_ADD_NEW_TYPE
#undef UNWEAVE_ADD

template <class T>
UNWEAVE_DEVICE void gpuAtomicAddNoReturn(T* address, __typeof__(*address) value) {
  gpuAtomicAdd(address, value);
}

namespace at::native {

template <class T, class Index>
UNWEAVE_DEVICE void fastAtomicAdd(T* tensor, Index index, Index /*elements*/, T value, bool /*mayPair*/) {
  gpuAtomicAdd(tensor + index, value);
}

}  // namespace at::native
