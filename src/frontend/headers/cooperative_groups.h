// Groups of threads: the grid, a block, and tiles of up to a warp.
#pragma once

#include <cuda_runtime.h>

UNWEAVE_BUILTIN void __uw_grid_barrier();

namespace __uw {

/// Applies a shuffle to each scalar of a value. A struct that is not a vector of floats goes as integers.
template <class T, class Shuffle>
UNWEAVE_DEVICE T shuffleScalars(T value, Shuffle shuffle) {
  if constexpr (__is_arithmetic(T)) {
    return shuffle(value);
  } else {
    constexpr bool holdsFloats = __is_same(T, float2) || __is_same(T, float3) || __is_same(T, float4);
    constexpr bool holdsDoubles = __is_same(T, double2) || __is_same(T, double3) || __is_same(T, double4);
    using Scalar = decltype(__builtin_choose_expr(holdsFloats, 0.0f, __builtin_choose_expr(holdsDoubles, 0.0, 0)));
    Scalar scalars[(sizeof(T) + sizeof(Scalar) - 1) / sizeof(Scalar)] = {};
    __builtin_memcpy(scalars, &value, sizeof value);
    for (Scalar& scalar : scalars) scalar = shuffle(scalar);
    __builtin_memcpy(&value, scalars, sizeof value);
    return value;
  }
}

/// The lanes of the tile of `size` threads that this thread is in.
UNWEAVE_DEVICE unsigned tileMask(unsigned size) {
  return size == warpSize ? 0xffffffff : ((1u << size) - 1) << (rankInBlock() & (warpSize - size));
}

}  // namespace __uw

namespace cooperative_groups {

/// A block or a tile, chosen at run time.
class thread_group {
 public:
  /// A tile size of 0 stands for the whole block.
  UNWEAVE_DEVICE explicit thread_group(unsigned tileSize) : tileSize_(tileSize) {}

  UNWEAVE_DEVICE void sync() const { tileSize_ ? __syncwarp(__uw::tileMask(tileSize_)) : __syncthreads(); }
  UNWEAVE_DEVICE unsigned long long thread_rank() const { return __uw::rankInBlock() & (tileSize_ - 1); }
  UNWEAVE_DEVICE unsigned long long num_threads() const {
    return tileSize_ ? tileSize_ : blockDim.x * blockDim.y * blockDim.z;
  }
  UNWEAVE_DEVICE unsigned long long size() const { return num_threads(); }

 private:
  unsigned tileSize_;
};

class thread_block : public thread_group {
 public:
  UNWEAVE_DEVICE thread_block() : thread_group(0) {}

  static UNWEAVE_DEVICE void sync() { __syncthreads(); }
  static UNWEAVE_DEVICE unsigned thread_rank() { return __uw::rankInBlock(); }
  static UNWEAVE_DEVICE unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static UNWEAVE_DEVICE unsigned size() { return num_threads(); }
  static UNWEAVE_DEVICE dim3 group_index() { return blockIdx; }
  static UNWEAVE_DEVICE dim3 thread_index() { return threadIdx; }
  static UNWEAVE_DEVICE dim3 dim_threads() { return blockDim; }
  static UNWEAVE_DEVICE dim3 group_dim() { return blockDim; }
};

class grid_group {
  using Count = unsigned long long;

 public:
  static UNWEAVE_DEVICE void sync() { __uw_grid_barrier(); }
  static UNWEAVE_DEVICE bool is_valid() { return true; }
  static UNWEAVE_DEVICE Count block_rank() {
    return blockIdx.x + gridDim.x * Count(blockIdx.y + gridDim.y * blockIdx.z);
  }
  static UNWEAVE_DEVICE Count num_blocks() { return Count(gridDim.x) * (gridDim.y * gridDim.z); }
  static UNWEAVE_DEVICE Count thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static UNWEAVE_DEVICE Count num_threads() { return num_blocks() * thread_block::size(); }
  static UNWEAVE_DEVICE Count size() { return num_threads(); }
  static UNWEAVE_DEVICE dim3 block_index() { return blockIdx; }
  static UNWEAVE_DEVICE dim3 thread_index() {
    return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
            blockIdx.z * blockDim.z + threadIdx.z};
  }
  static UNWEAVE_DEVICE dim3 dim_threads() {
    return {gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z};
  }
  static UNWEAVE_DEVICE dim3 dim_blocks() { return gridDim; }
  static UNWEAVE_DEVICE dim3 group_dim() { return gridDim; }
};

template <unsigned Size, class Parent = void>
class thread_block_tile;

template <unsigned Size>
class thread_block_tile<Size, void> : public thread_group {
  static_assert(Size != 0 && Size <= warpSize && (Size & (Size - 1)) == 0,
                "a tile must have 1, 2, 4, 8, 16 or 32 threads");

 public:
  UNWEAVE_DEVICE thread_block_tile(unsigned rankInParent, unsigned parentSize)
      : thread_group(Size), metaRank_(rankInParent / Size), metaSize_((parentSize + Size - 1) / Size) {}

  static UNWEAVE_DEVICE void sync() { __syncwarp(mask()); }
  static UNWEAVE_DEVICE unsigned thread_rank() { return __uw::rankInBlock() & (Size - 1); }
  static UNWEAVE_DEVICE constexpr unsigned num_threads() { return Size; }
  static UNWEAVE_DEVICE constexpr unsigned size() { return Size; }
  UNWEAVE_DEVICE unsigned meta_group_rank() const { return metaRank_; }
  UNWEAVE_DEVICE unsigned meta_group_size() const { return metaSize_; }

#define UNWEAVE_SHUFFLE(name, Lane)                                                                                  \
  template <class T>                                                                                                 \
  static UNWEAVE_DEVICE T name(T value, Lane lane) {                                                                 \
    return __uw::shuffleScalars(value, [lane](auto scalar) { return __##name##_sync(mask(), scalar, lane, Size); }); \
  }
  UNWEAVE_SHUFFLE(shfl, int)
  UNWEAVE_SHUFFLE(shfl_up, unsigned)
  UNWEAVE_SHUFFLE(shfl_down, unsigned)
  UNWEAVE_SHUFFLE(shfl_xor, unsigned)
#undef UNWEAVE_SHUFFLE

  static UNWEAVE_DEVICE int any(int predicate) { return __any_sync(mask(), predicate); }
  static UNWEAVE_DEVICE int all(int predicate) { return __all_sync(mask(), predicate); }
  static UNWEAVE_DEVICE unsigned ballot(int predicate) { return __ballot_sync(mask(), predicate) >> firstLane(); }
  template <class T>
  static UNWEAVE_DEVICE unsigned match_any(T value) {
    return __match_any_sync(mask(), value) >> firstLane();
  }
  template <class T>
  static UNWEAVE_DEVICE unsigned match_all(T value, int& allMatch) {
    return __match_all_sync(mask(), value, &allMatch) >> firstLane();
  }

 private:
  static UNWEAVE_DEVICE unsigned mask() { return __uw::tileMask(Size); }
  static UNWEAVE_DEVICE unsigned firstLane() { return __uw::rankInBlock() & (warpSize - Size); }

  unsigned metaRank_, metaSize_;
};

template <unsigned Size, class Parent>
class thread_block_tile : public thread_block_tile<Size> {
 public:
  using thread_block_tile<Size>::thread_block_tile;
};

UNWEAVE_DEVICE grid_group this_grid() { return {}; }
UNWEAVE_DEVICE thread_block this_thread_block() { return {}; }
UNWEAVE_DEVICE thread_block_tile<1> this_thread() { return {0, 1}; }

template <unsigned Size, class Parent>
UNWEAVE_DEVICE thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<Size, Parent>(parent.thread_rank(), parent.size());
}

UNWEAVE_DEVICE thread_group tiled_partition(const thread_group&, unsigned size) {
  if (size == 0 || size > warpSize || (size & (size - 1)) != 0)
    __uw_fail("a tile must have 1, 2, 4, 8, 16 or 32 threads", "");
  return thread_group(size);
}

template <class Group>
UNWEAVE_DEVICE auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <class Group>
UNWEAVE_DEVICE auto group_size(const Group& group) {
  return group.size();
}
template <class Group>
UNWEAVE_DEVICE void sync(const Group& group) {
  group.sync();
}
template <class Group>
UNWEAVE_DEVICE void synchronize(const Group& group) {
  group.sync();
}

#define UNWEAVE_OPERATOR(name, combined)                             \
  template <class T>                                                 \
  struct name {                                                      \
    UNWEAVE_DEVICE T operator()(T a, T b) const { return combined; } \
  };
UNWEAVE_OPERATOR(plus, a + b)
UNWEAVE_OPERATOR(less, b < a ? b : a)
UNWEAVE_OPERATOR(greater, a < b ? b : a)
UNWEAVE_OPERATOR(bit_and, a& b)
UNWEAVE_OPERATOR(bit_or, a | b)
UNWEAVE_OPERATOR(bit_xor, a ^ b)
#undef UNWEAVE_OPERATOR

template <unsigned Size, class T, class Combine>
UNWEAVE_DEVICE T reduce(const thread_block_tile<Size>& tile, T value, Combine combine) {
#pragma unroll
  for (unsigned distance = Size / 2; distance != 0; distance /= 2)
    value = combine(value, tile.shfl_xor(value, distance));
  return value;
}

template <unsigned Size, class T, class Combine = plus<T>>
UNWEAVE_DEVICE T inclusive_scan(const thread_block_tile<Size>& tile, T value, Combine combine = {}) {
#pragma unroll
  for (unsigned distance = 1; distance < Size; distance *= 2) {
    T earlier = tile.shfl_up(value, distance);
    if (tile.thread_rank() >= distance) value = combine(earlier, value);
  }
  return value;
}

template <unsigned Size, class T, class Combine = plus<T>>
UNWEAVE_DEVICE T exclusive_scan(const thread_block_tile<Size>& tile, T value, Combine combine = {}) {
  T earlier = tile.shfl_up(inclusive_scan(tile, value, combine), 1);
  return tile.thread_rank() == 0 ? T{} : earlier;
}

}  // namespace cooperative_groups

#include "unweave/coalesced_group.h"
