#pragma once

#include "warp.h"

namespace __uw {

/// Room for `N` values that can be __shared__, or in a union, whatever constructors they have.
template <class T, int N>
struct Slots {
  UNWEAVE_DEVICE T& operator[](int i) { return reinterpret_cast<T*>(values)[i]; }

  alignas(T) std::conditional_t<std::is_trivially_default_constructible_v<T>, T, char[sizeof(T)]> values[N];
};

/// A thread's warp, in a block whose last warp may not be full.
template <int Threads>
struct WarpOfBlock : Lanes<warpSize> {
  static constexpr int Count = (Threads + warpSize - 1) / warpSize;

  UNWEAVE_DEVICE WarpOfBlock() { mask = 0xffffffff >> (warpSize - size); }

  int index = Count == 1 ? 0 : rankInBlock() / warpSize;
  int size = Threads % warpSize != 0 && index == Count - 1 ? Threads % warpSize : warpSize;
};

template <class T, int N, class Combine>
UNWEAVE_DEVICE T fold(const T (&items)[N], Combine combine) {
  T result = items[0];
#pragma unroll
  for (int i = 1; i < N; ++i) result = combine(result, items[i]);
  return result;
}

/// What a collective uses if it is given no storage.
template <class Collective>
UNWEAVE_DEVICE typename Collective::TempStorage& privateStorage() {
  __shared__ typename Collective::TempStorage storage;
  return storage;
}

}  // namespace __uw

namespace cub {

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

/// Only the first thread gets the result.
template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1, int = 0>
class BlockReduce {
  static constexpr int Threads = X * Y * Z;
  using Warp = __uw::WarpOfBlock<Threads>;

 public:
  struct TempStorage : __uw::Slots<T, Warp::Count> {};
  UNWEAVE_DEVICE BlockReduce(TempStorage& storage = __uw::privateStorage<BlockReduce>()) : totals_(storage) {}

  template <class Combine>
  UNWEAVE_DEVICE T Reduce(T input, Combine combine, int count = Threads) {
    Warp warp;
    T result = warp.reduce(input, combine, min(count - warp.index * warpSize, warp.size));
    if (warp.rank() == 0) totals_[warp.index] = result;
    __syncthreads();
    if (__uw::rankInBlock() != 0) return result;
    for (int i = 1; i < Warp::Count && i * warpSize < count; ++i) result = combine(result, totals_[i]);
    return result;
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
template <class T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1, int = 0>
class BlockScan {
  using Warp = __uw::WarpOfBlock<X * Y * Z>;

 public:
  struct TempStorage : __uw::Slots<T, Warp::Count + 1> {};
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
    Warp warp;
    T inclusive = warp.scan(__uw::fold(inputs, combine), combine);
    T exclusive = warp.up(inclusive, 1);
    if (warp.rank() == warp.size - 1) totals_[warp.index] = inclusive;
    __syncthreads();
    (share(last, prefix, combine), ...);
    for (int i = 0; i < warp.index; ++i) prefix.append(totals_[i], combine);
    if (warp.rank() != 0) prefix.append(exclusive, combine);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      T before = prefix.value;
      prefix.append(inputs[i], combine);
      outputs[i] = IsInclusive ? prefix.value : before;
    }
  }

  template <class Combine>
  UNWEAVE_DEVICE void share(T& total, Partial&, Combine combine) {
    total = totals_[0];
    for (int i = 1; i < Warp::Count; ++i) total = combine(total, totals_[i]);
  }

  template <class Callback, class Combine>
  UNWEAVE_DEVICE void share(Callback& callback, Partial& prefix, Combine combine) {
    if (__uw::rankInBlock() < warpSize) {
      T total;
      share(total, prefix, combine);
      T preceding = callback(total);
      if (__uw::rankInBlock() == 0) totals_[Warp::Count] = preceding;
    }
    __syncthreads();
    prefix = {totals_[Warp::Count], true};
  }

  TempStorage& totals_;
};

}  // namespace cub
