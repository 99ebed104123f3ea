#pragma once

#include "warp.h"

namespace __uw {

/// CUB numbers threads by the shape that a collective is declared with, so each row of a block may have its own.
template <int X, int Y, int Z>
UNWEAVE_DEVICE int rankIn() {
  return threadIdx.x + (Y == 1 ? 0 : X * threadIdx.y) + (Z == 1 ? 0 : X * Y * threadIdx.z);
}

/// A thread's warp, in a block whose last warp may not be full.
template <int Threads>
struct WarpOfBlock : Lanes<(Threads < warpSize ? Threads : warpSize)> {
  static constexpr int Count = warpsOf(Threads);

  UNWEAVE_DEVICE explicit WarpOfBlock(int rank) : index(Count == 1 ? 0 : unsigned(rank) / warpSize) {
    if (Count > 1) this->mask = 0xffffffff >> (warpSize - size);
  }

  int index;
  int size = Threads % warpSize != 0 && index == Count - 1 ? Threads % warpSize : warpSize;
};

template <class T, int N, class Combine>
UNWEAVE_DEVICE T fold(const T (&items)[N], Combine combine) {
  T result = items[0];
#pragma unroll
  for (int i = 1; i < N; ++i) result = combine(result, items[i]);
  return result;
}

}  // namespace __uw

namespace cub {

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

template <class T, int X, BlockReduceAlgorithm Algorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1, int = 0>
class BlockReduce {
  static constexpr int Threads = X * Y * Z;
  static constexpr bool Rakes = Algorithm != BLOCK_REDUCE_WARP_REDUCTIONS;
  static constexpr __uw::Room Room =
      Rakes ? __uw::reduceByRakingRoom(__uw::roomFor<T>(), Threads, Algorithm != BLOCK_REDUCE_RAKING)
            : __uw::reduceByWarpsRoom(__uw::roomFor<T>(), Threads);
  using Warp = __uw::WarpOfBlock<Threads>;

 public:
  struct TempStorage : __uw::Slots<T, Warp::Count, Room.size, Room.align> {};
  UNWEAVE_DEVICE BlockReduce(TempStorage& storage = __uw::privateStorage<BlockReduce>()) : totals_(storage) {}

  template <class Combine>
  UNWEAVE_DEVICE T Reduce(T input, Combine combine, int count = Threads) {
    int rank = __uw::rankIn<X, Y, Z>();
    Warp warp(rank);
    T result = warp.reduce(input, combine, min(count - warp.index * warpSize, warp.size));
    if (Warp::Count > 1 && warp.rank() == 0) totals_[warp.index] = result;
    if (Warp::Count > 1 || !Rakes) __syncthreads();
    if (rank == 0)
      for (int i = 1; i < Warp::Count && i * warpSize < count; ++i) result = combine(result, totals_[i]);
    return __uw::definedIf(result, rank == 0, "cub::BlockReduce gives its result only to the first thread");
  }
  template <int N, class Combine>
  UNWEAVE_DEVICE T Reduce(T (&inputs)[N], Combine combine) {
    return Reduce(__uw::fold(inputs, combine), combine);
  }

  UNWEAVE_DEVICE T Sum(T input, int count = Threads) { return Reduce(input, cub::Sum(), count); }
  template <int N>
  UNWEAVE_DEVICE T Sum(T (&inputs)[N]) {
    return Reduce(inputs, cub::Sum());
  }

 private:
  TempStorage& totals_;
};

/// Each scan takes one item or an array of them from every thread. Its last argument may be a T, which receives the
/// block's total, or a function that the first warp calls with that total to get what precedes the block.
template <class T, int X, BlockScanAlgorithm Algorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1, int = 0>
class BlockScan {
  static constexpr int Threads = X * Y * Z;
  static constexpr bool Rakes = Algorithm != BLOCK_SCAN_WARP_SCANS || Threads % warpSize != 0;
  static constexpr __uw::Room Room =
      Rakes ? __uw::scanByRakingRoom(__uw::roomFor<T>(), Threads) : __uw::scanByWarpsRoom(__uw::roomFor<T>(), Threads);
  using Warp = __uw::WarpOfBlock<Threads>;

 public:
  struct TempStorage : __uw::Slots<T, Warp::Count + 1, Room.size, Room.align> {};
  UNWEAVE_DEVICE BlockScan(TempStorage& storage = __uw::privateStorage<BlockScan>()) : totals_(storage) {}

  template <class Input, class Output, class Combine, class... Last, class = __uw::IfCombines<Combine, T>>
  UNWEAVE_DEVICE void InclusiveScan(Input&& input, Output& output, Combine combine, Last&... last) {
    scan<true>(input, output, {}, combine, last...);
  }
  template <class Input, class Output, class Combine, class... Last, class = __uw::IfCombines<Combine, T>>
  UNWEAVE_DEVICE void InclusiveScan(Input&& input, Output& output, T initial, Combine combine, Last&... last) {
    scan<true>(input, output, {initial, true}, combine, last...);
  }
  template <class Input, class Output, class Combine, class... Last, class = __uw::IfCombines<Combine, T>>
  UNWEAVE_DEVICE void ExclusiveScan(Input&& input, Output& output, Combine combine, Last&... last) {
    scan<false>(input, output, {}, combine, last...);
  }
  template <class Input, class Output, class Combine, class... Last, class = __uw::IfCombines<Combine, T>>
  UNWEAVE_DEVICE void ExclusiveScan(Input&& input, Output& output, T initial, Combine combine, Last&... last) {
    scan<false>(input, output, {initial, true}, combine, last...);
  }
  template <class Input, class Output, class... Last>
  UNWEAVE_DEVICE void InclusiveSum(Input&& input, Output& output, Last&... last) {
    scan<true>(input, output, {}, cub::Sum(), last...);
  }
  template <class Input, class Output, class... Last>
  UNWEAVE_DEVICE void ExclusiveSum(Input&& input, Output& output, Last&... last) {
    scan<false>(input, output, {T{}, true}, cub::Sum(), last...);
  }

 private:
  /// The combination of some items, of which there may be none.
  struct Partial {
    template <class Combine>
    UNWEAVE_DEVICE void append(T item, Combine combine) {
      value = exists ? T(combine(value, item)) : item;
      exists = true;
    }

    T value{};
    bool exists = false;
  };

  template <bool IsInclusive, class Combine, class... Last>
  UNWEAVE_DEVICE void scan(T input, T& output, Partial prefix, Combine combine, Last&... last) {
    T items[] = {input};
    scan<IsInclusive>(items, items, prefix, combine, last...);
    output = items[0];
  }

  template <bool IsInclusive, int N, class Combine, class... Last>
  UNWEAVE_DEVICE void scan(const T (&inputs)[N], T (&outputs)[N], Partial prefix, Combine combine, Last&... last) {
    constexpr bool HasCallback = (... || !std::is_same_v<Last, T>);
    Warp warp(__uw::rankIn<X, Y, Z>());
    T inclusive = warp.scan(__uw::fold(inputs, combine), combine);
    T exclusive = warp.up(inclusive, 1);

    if (Warp::Count > 1 && warp.rank() == warp.size - 1) totals_[warp.index] = inclusive;
    if (Warp::Count > 1 || !Rakes) __syncthreads();
    Partial earlier;
    for (int i = 0; i < warp.index; ++i) earlier.append(totals_[i], combine);
    if (warp.rank() != 0) earlier.append(exclusive, combine);
    (share(last, warp, inclusive, prefix, combine), ...);
    if (Rakes ? Warp::Count > 1 : HasCallback) __syncthreads();
    if (HasCallback && Warp::Count > 1) prefix = {totals_[Warp::Count], true};
    // CUB asks for a barrier before the storage is used again, also where its algorithm would do without.
    if (Warp::Count > 1 && __uw_is_checking()) __uw::touch(totals_[0]);

    if (earlier.exists) prefix.append(earlier.value, combine);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      Partial before = prefix;
      prefix.append(inputs[i], combine);
      outputs[i] = IsInclusive ? prefix.value
                               : __uw::definedIf(before.value, before.exists,
                                                 "an exclusive scan without an initial value has no first item");
    }
  }

  template <class Combine>
  UNWEAVE_DEVICE void share(T& total, const Warp& warp, T inclusive, Partial&, Combine combine) {
    total = Warp::Count == 1 ? warp.from(inclusive, Threads - 1) : totals_[0];
    for (int i = 1; i < Warp::Count; ++i) total = combine(total, totals_[i]);
  }

  template <class Callback, class Combine>
  UNWEAVE_DEVICE void share(Callback& callback, const Warp& warp, T inclusive, Partial& prefix, Combine combine) {
    if (warp.index != 0) return;
    T total;
    share(total, warp, inclusive, prefix, combine);
    T preceding = callback(total);
    if (Warp::Count == 1)
      prefix = {warp.from(preceding, 0), true};
    else if (warp.rank() == 0)
      totals_[Warp::Count] = preceding;
  }

  TempStorage& totals_;
};

}  // namespace cub
