// Groups of threads: the grid, a block, and tiles of up to a warp.
#pragma once

// NVIDIA's brings these in, and sources count on that.
#include <float.h>
#include <stdint.h>
#if __has_include(<cstdint>)
#include <cstdint>
#endif

#include "unweave/scalars.h"

UNWEAVE_BUILTIN void __uw_grid_barrier();

namespace __uw {

/// The lanes of the tile of `size` threads that this thread is in.
UNWEAVE_DEVICE unsigned tileMask(unsigned size) {
  return size == warpSize ? 0xffffffff : ((1u << size) - 1) << (rankInBlock() & (warpSize - size));
}

UNWEAVE_DEVICE unsigned threadsInBlock() { return blockDim.x * blockDim.y * blockDim.z; }

/// How many of these lanes come before `lane`.
UNWEAVE_DEVICE unsigned rankAmong(unsigned lanes, unsigned lane = rankInBlock() % warpSize) {
  return __popc(lanes & ((1u << lane) - 1));
}
UNWEAVE_DEVICE unsigned withoutFirst(unsigned lanes, unsigned count) {
  while (count--) lanes &= lanes - 1;
  return lanes;
}

}  // namespace __uw

namespace cooperative_groups {

/// A block or some lanes of a warp, chosen at run time. The groups have the sizes of NVIDIA's.
class alignas(8) thread_group {
 public:
  enum __Kind : unsigned short { __Block, __Tile, __Lanes };
  UNWEAVE_DEVICE explicit thread_group(__Kind kind, unsigned lanes = 0, unsigned tileSize = 0)
      : kind_(kind), tileSize_(tileSize), lanes_(lanes) {}

  UNWEAVE_DEVICE void sync() const { kind_ == __Block ? __syncthreads() : __syncwarp(lanes_); }
  UNWEAVE_DEVICE unsigned long long thread_rank() const {
    return kind_ == __Lanes ? __uw::rankAmong(lanes_) : __uw::rankInBlock() & (tileSize_ - 1u);
  }
  UNWEAVE_DEVICE unsigned long long num_threads() const {
    if (kind_ != __Tile) return kind_ == __Block ? __uw::threadsInBlock() : __popc(lanes_);
    // The last tile of a block may not be full.
    if (__uw::threadsInBlock() % tileSize_ == 0) return tileSize_;
    return min(__uw::threadsInBlock() - (__uw::rankInBlock() & -tileSize_), unsigned(tileSize_));
  }
  UNWEAVE_DEVICE unsigned long long size() const { return num_threads(); }

  UNWEAVE_DEVICE thread_group __part(unsigned size) const {
    if (size == 0 || size > warpSize || (size & (size - 1)) != 0)
      __uw_fail("a tile must have 1, 2, 4, 8, 16 or 32 threads", "");
    if (kind_ == __Lanes) return thread_group(__Lanes, lanesOfTile(size));
    if (kind_ == __Tile) size = min(size, unsigned(tileSize_));
    return thread_group(__Tile, __uw::tileMask(size), size);
  }

 protected:
  UNWEAVE_DEVICE unsigned lanesOfTile(unsigned size) const {
    unsigned fromFirst = __uw::withoutFirst(lanes_, __uw::rankAmong(lanes_) / size * size);
    return fromFirst & ~__uw::withoutFirst(fromFirst, size);
  }

  __Kind kind_;
  unsigned short tileSize_;
  unsigned lanes_, metaRank_ = 0, metaSize_ = 1;
};

class thread_block : public thread_group {
  long reserved_ = 0;

 public:
  UNWEAVE_DEVICE thread_block() : thread_group(__Block) {}

  static UNWEAVE_DEVICE void sync() { __syncthreads(); }
  static UNWEAVE_DEVICE unsigned thread_rank() { return __uw::rankInBlock(); }
  static UNWEAVE_DEVICE unsigned num_threads() { return __uw::threadsInBlock(); }
  static UNWEAVE_DEVICE unsigned size() { return num_threads(); }
  static UNWEAVE_DEVICE dim3 group_index() { return blockIdx; }
  static UNWEAVE_DEVICE dim3 thread_index() { return threadIdx; }
  static UNWEAVE_DEVICE dim3 dim_threads() { return blockDim; }
  static UNWEAVE_DEVICE dim3 group_dim() { return blockDim; }
};

class grid_group {
  using Count = unsigned long long;
  long reserved_[2] = {};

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

template <unsigned Size>
class __tile {
  static_assert(Size != 0 && Size <= warpSize && (Size & (Size - 1)) == 0,
                "a tile must have 1, 2, 4, 8, 16 or 32 threads");

 public:
  static UNWEAVE_DEVICE void sync() { __syncwarp(mask()); }
  static UNWEAVE_DEVICE unsigned thread_rank() { return __uw::rankInBlock() & (Size - 1); }
  static UNWEAVE_DEVICE constexpr unsigned num_threads() { return Size; }
  static UNWEAVE_DEVICE constexpr unsigned size() { return Size; }

#define UNWEAVE_SHUFFLE(name, Lane)                                                                              \
  template <class T>                                                                                             \
  static UNWEAVE_DEVICE T name(T value, Lane lane) {                                                             \
    return __uw::mapScalars(value, [lane](auto scalar) { return __##name##_sync(mask(), scalar, lane, Size); }); \
  }
  UNWEAVE_SHUFFLE(shfl, int)
  UNWEAVE_SHUFFLE(shfl_up, unsigned)
  UNWEAVE_SHUFFLE(shfl_down, unsigned)
  UNWEAVE_SHUFFLE(shfl_xor, unsigned)
#undef UNWEAVE_SHUFFLE

  static UNWEAVE_DEVICE int any(int predicate) { return __any_sync(mask(), predicate); }
  static UNWEAVE_DEVICE int all(int predicate) { return __ballot_sync(mask(), predicate) == mask(); }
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
};

template <unsigned Size, class Parent = void>
class thread_block_tile : public __tile<Size> {
 public:
  static UNWEAVE_DEVICE unsigned meta_group_rank() { return Parent::thread_rank() / Size; }
  static UNWEAVE_DEVICE unsigned meta_group_size() { return (Parent::size() + Size - 1) / Size; }
  UNWEAVE_DEVICE operator thread_block_tile<Size>() const { return {meta_group_rank(), meta_group_size()}; }
};

template <unsigned Size>
class thread_block_tile<Size, void> : public __tile<Size>, public thread_group {
  using Tile = __tile<Size>;

 public:
  UNWEAVE_DEVICE thread_block_tile(unsigned metaRank, unsigned metaSize)
      : thread_group(__Tile, __uw::tileMask(Size), Size) {
    metaRank_ = metaRank, metaSize_ = metaSize;
  }

  using Tile::num_threads, Tile::size, Tile::sync, Tile::thread_rank;
  UNWEAVE_DEVICE unsigned meta_group_rank() const { return metaRank_; }
  UNWEAVE_DEVICE unsigned meta_group_size() const { return metaSize_; }
};

UNWEAVE_DEVICE grid_group this_grid() { return {}; }
UNWEAVE_DEVICE thread_block this_thread_block() { return {}; }
UNWEAVE_DEVICE thread_block_tile<1> this_thread() { return {0, 1}; }

template <unsigned Size, class Parent>
UNWEAVE_DEVICE thread_block_tile<Size, Parent> tiled_partition(const Parent&) {
  return {};
}
UNWEAVE_DEVICE thread_group tiled_partition(const thread_group& parent, unsigned size) { return parent.__part(size); }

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
UNWEAVE_DEVICE T reduce(const __tile<Size>& tile, T value, Combine combine) {
#pragma unroll
  for (unsigned distance = Size / 2; distance != 0; distance /= 2)
    value = combine(value, tile.shfl_xor(value, distance));
  return value;
}

/// Unlike CUB's, a scan gives its operator the later value first.
template <class Group, class T, class Combine = plus<T>>
UNWEAVE_DEVICE T inclusive_scan(const Group& group, T value, Combine combine = {}) {
#pragma unroll
  for (unsigned distance = 1; distance < group.size(); distance *= 2) {
    T earlier = group.shfl_up(value, distance);
    if (group.thread_rank() >= distance) value = combine(value, earlier);
  }
  return value;
}

template <class Group, class T, class Combine = plus<T>>
UNWEAVE_DEVICE T exclusive_scan(const Group& group, T value, Combine combine = {}) {
  T earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() == 0 ? T{} : earlier;
}

}  // namespace cooperative_groups

#include "unweave/coalesced_group.h"
