// Views of strided arrays. The driver knows a packed one by its name and its three members, and fills them from an
// array.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

namespace at {

template <class T>
struct DefaultPtrTraits {
  using PtrType = T*;
};
template <class T>
struct RestrictPtrTraits {
  using PtrType = T* __restrict__;
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
class TensorAccessor {
 public:
  UNWEAVE_ANYWHERE TensorAccessor(T* data, const Index* sizes, const Index* strides)
      : data_(data), sizes_(sizes), strides_(strides) {}

  UNWEAVE_ANYWHERE Index size(Index axis) const { return sizes_[axis]; }
  UNWEAVE_ANYWHERE Index stride(Index axis) const { return strides_[axis]; }
  UNWEAVE_ANYWHERE T* data() const { return data_; }
  UNWEAVE_ANYWHERE decltype(auto) operator[](Index i) const {
    if constexpr (N == 1)
      return data_[strides_[0] * i];
    else
      return TensorAccessor<T, N - 1, Traits, Index>(data_ + strides_[0] * i, sizes_ + 1, strides_ + 1);
  }

 private:
  T* data_;
  const Index *sizes_, *strides_;
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
class GenericPackedTensorAccessor {
 public:
  template <class Given>
  UNWEAVE_ANYWHERE GenericPackedTensorAccessor(T* data, const Given* sizes, const Given* strides) : data_(data) {
    for (size_t axis = 0; axis < N; ++axis) sizes_[axis] = sizes[axis], strides_[axis] = strides[axis];
  }

  UNWEAVE_ANYWHERE Index size(Index axis) const { return sizes_[axis]; }
  UNWEAVE_ANYWHERE Index stride(Index axis) const { return strides_[axis]; }
  UNWEAVE_ANYWHERE T* data() const { return data_; }
  UNWEAVE_ANYWHERE decltype(auto) operator[](Index i) const {
    return TensorAccessor<T, N, Traits, Index>(data_, sizes_, strides_)[i];
  }

 private:
  T* data_;
  Index sizes_[N], strides_[N];
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;

}  // namespace at
