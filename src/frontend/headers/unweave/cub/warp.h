#pragma once

#include <cooperative_groups.h>

#include "contracts.h"
#include "operators.h"
#include "storage.h"

namespace __uw {

template <class Combine, class T>
using IfCombines = std::enable_if_t<!std::is_convertible_v<Combine, T>>;

/// Consecutive lanes that reduce or scan together. If `Size` is not a power of two, they are the first of their warp.
template <int Size>
struct Lanes {
  static constexpr int Width = isPowerOfTwo(Size) ? Size : warpSize;

  UNWEAVE_DEVICE int rank() const { return rankInBlock() & (Width - 1); }

#define UNWEAVE_SHUFFLE(name, shuffle)                                                         \
  template <class T>                                                                           \
  UNWEAVE_DEVICE T name(T value, int lane) const {                                             \
    return mapScalars(value, [&](auto scalar) { return shuffle(mask, scalar, lane, Width); }); \
  }
  UNWEAVE_SHUFFLE(from, __shfl_sync)
  UNWEAVE_SHUFFLE(up, __shfl_up_sync)
  UNWEAVE_SHUFFLE(down, __shfl_down_sync)
#undef UNWEAVE_SHUFFLE

  /// The first lane gets the result for the first `count`.
  template <class T, class Combine>
  UNWEAVE_DEVICE T reduce(T value, Combine combine, int count) const {
#pragma unroll
    for (int distance = 1; distance < Size; distance *= 2) {
      T later = down(value, distance);
      if (rank() + distance < count) value = combine(value, later);
    }
    return value;
  }

  template <class T, class Combine>
  UNWEAVE_DEVICE T scan(T value, Combine combine) const {
#pragma unroll
    for (int distance = 1; distance < Size; distance *= 2) {
      T earlier = up(value, distance);
      if (rank() >= distance) value = combine(earlier, value);
    }
    return value;
  }

  unsigned mask = Size == Width ? tileMask(Size) : (1u << Size % warpSize) - 1;
};

}  // namespace __uw

namespace cub {

UNWEAVE_DEVICE unsigned LaneId() { return __uw::rankInBlock() % warpSize; }
UNWEAVE_DEVICE void CTA_SYNC() { __syncthreads(); }

template <class T, int Size = warpSize, int = 0>
class WarpReduce {
  static constexpr __uw::Room Room = __uw::warpReduceRoom(__uw::roomFor<T>(), Size);

 public:
  struct TempStorage : __uw::Bytes<Room.size, Room.align> {};
  UNWEAVE_DEVICE WarpReduce(TempStorage&) {}

  template <class Combine>
  UNWEAVE_DEVICE T Reduce(T input, Combine combine, int count = Size) {
    return __uw::definedIf(lanes_.reduce(input, combine, min(count, Size)), lanes_.rank() == 0,
                           "cub::WarpReduce gives its result only to the first lane");
  }
  UNWEAVE_DEVICE T Sum(T input, int count = Size) { return Reduce(input, cub::Sum(), count); }
  UNWEAVE_DEVICE T Max(T input, int count = Size) { return Reduce(input, cub::Max(), count); }
  UNWEAVE_DEVICE T Min(T input, int count = Size) { return Reduce(input, cub::Min(), count); }

 private:
  __uw::Lanes<Size> lanes_;
};

template <class T, int Size = warpSize, int = 0>
class WarpScan {
  static constexpr __uw::Room Room = __uw::warpScanRoom(__uw::roomFor<T>(), Size);

 public:
  struct TempStorage : __uw::Bytes<Room.size, Room.align> {};
  UNWEAVE_DEVICE WarpScan(TempStorage&) {}

  template <class Combine>
  UNWEAVE_DEVICE void Scan(T input, T& inclusive, T& exclusive, Combine combine) {
    inclusive = lanes_.scan(input, combine);
    T earlier;
    if constexpr (std::is_integral_v<T> && std::is_same_v<Combine, cub::Sum>)
      earlier = inclusive - input;
    else
      earlier = lanes_.up(inclusive, 1);
    exclusive =
        __uw::definedIf(earlier, lanes_.rank() != 0, "an exclusive scan without an initial value has no first item");
  }
  template <class Combine>
  UNWEAVE_DEVICE void Scan(T input, T& inclusive, T& exclusive, T initial, Combine combine) {
    InclusiveScan(input, inclusive, initial, combine);
    exclusive = shifted(inclusive, initial);
  }

  template <class Combine>
  UNWEAVE_DEVICE void InclusiveScan(T input, T& output, Combine combine) {
    output = lanes_.scan(input, combine);
  }
  template <class Combine, class = __uw::IfCombines<Combine, T>>
  UNWEAVE_DEVICE void InclusiveScan(T input, T& output, Combine combine, T& total) {
    InclusiveScan(input, output, combine);
    total = lanes_.from(output, Size - 1);
  }
  template <class Combine, class... Total, class = __uw::IfCombines<Combine, T>>
  UNWEAVE_DEVICE void InclusiveScan(T input, T& output, T initial, Combine combine, Total&... total) {
    InclusiveScan(input, input, combine, total...);
    output = combine(initial, input);
  }

  template <class Combine>
  UNWEAVE_DEVICE void ExclusiveScan(T input, T& output, Combine combine) {
    Scan(input, input, output, combine);
  }
  template <class Combine, class = __uw::IfCombines<Combine, T>>
  UNWEAVE_DEVICE void ExclusiveScan(T input, T& output, Combine combine, T& total) {
    Scan(input, input, output, combine);
    total = lanes_.from(input, Size - 1);
  }
  template <class Combine, class... Total, class = __uw::IfCombines<Combine, T>>
  UNWEAVE_DEVICE void ExclusiveScan(T input, T& output, T initial, Combine combine, Total&... total) {
    InclusiveScan(input, input, initial, combine, total...);
    output = shifted(input, initial);
  }

  UNWEAVE_DEVICE void InclusiveSum(T input, T& output) { InclusiveScan(input, output, cub::Sum()); }
  UNWEAVE_DEVICE void InclusiveSum(T input, T& output, T& total) { InclusiveScan(input, output, cub::Sum(), total); }
  UNWEAVE_DEVICE void ExclusiveSum(T input, T& output) { ExclusiveScan(input, output, T{}, cub::Sum()); }
  UNWEAVE_DEVICE void ExclusiveSum(T input, T& output, T& total) {
    ExclusiveScan(input, output, T{}, cub::Sum(), total);
  }
  UNWEAVE_DEVICE T Broadcast(T input, unsigned lane) { return lanes_.from(input, lane); }

 private:
  UNWEAVE_DEVICE T shifted(T inclusive, T first) const {
    T earlier = lanes_.up(inclusive, 1);
    return lanes_.rank() == 0 ? first : earlier;
  }

  __uw::Lanes<Size> lanes_;
};

}  // namespace cub
