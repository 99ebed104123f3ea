// PyTorch's atomic additions, for every type of tensor.
#pragma once

#include "halves.h"

UNWEAVE_DEVICE float gpuAtomicAdd(float* address, float value) { return atomicAdd(address, value); }
UNWEAVE_DEVICE double gpuAtomicAdd(double* address, double value) { return atomicAdd(address, value); }
UNWEAVE_DEVICE int gpuAtomicAdd(int* address, int value) { return atomicAdd(address, value); }
UNWEAVE_DEVICE void gpuAtomicAdd(long* address, long value) { atomicAdd((long long*)address, value); }
UNWEAVE_DEVICE void atomicAdd(long* address, long value) { gpuAtomicAdd(address, value); }

#define UNWEAVE_ADD_HALF(Half)                                             \
  UNWEAVE_DEVICE Half gpuAtomicAdd(Half* address, Half value) {            \
    value.__value = __uw::atomicAddHalf(&address->__value, value.__value); \
    return value;                                                          \
  }                                                                        \
  UNWEAVE_DEVICE Half atomicAdd(Half* address, Half value) { return gpuAtomicAdd(address, value); }
UNWEAVE_ADD_HALF(c10::Half)
UNWEAVE_ADD_HALF(c10::BFloat16)
#undef UNWEAVE_ADD_HALF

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
