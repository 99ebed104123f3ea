#pragma once

#include <cooperative_groups.h>

#include "operators.h"

namespace __uw {

template <class Combine, class T>
using IfCombines = std::enable_if_t<!std::is_convertible_v<Combine, T>>;

/// Consecutive lanes that reduce or scan together. If `Size` is not a power of two, they are the first of their warp.
template <int Size>
struct Lanes {
  static constexpr int Width = (Size & (Size - 1)) == 0 ? Size : warpSize;

  UNWEAVE_DEVICE int rank() const { return rankInBlock() & (Width - 1); }

#define UNWEAVE_SHUFFLE(name, shuffle)                                                             \
  template <class T>                                                                               \
  UNWEAVE_DEVICE T name(T value, int lane) const {                                                 \
    return shuffleScalars(value, [&](auto scalar) { return shuffle(mask, scalar, lane, Width); }); \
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
 public:
  struct TempStorage {};
  UNWEAVE_DEVICE WarpReduce(TempStorage&) {}

  template <class Combine>
  UNWEAVE_DEVICE T Reduce(T input, Combine combine, int count = Size) {
    return lanes_.reduce(input, combine, min(count, Size));
  }
  UNWEAVE_DEVICE T Sum(T input, int count = Size) { return Reduce(input, cub::Sum(), count); }
  UNWEAVE_DEVICE T Max(T input, int count = Size) { return Reduce(input, cub::Max(), count); }
  UNWEAVE_DEVICE T Min(T input, int count = Size) { return Reduce(input, cub::Min(), count); }

 private:
  __uw::Lanes<Size> lanes_;
};

template <class T, int Size = warpSize, int = 0>
class WarpScan {
 public:
  struct TempStorage {};
  UNWEAVE_DEVICE WarpScan(TempStorage&) {}

  template <class Combine>
  UNWEAVE_DEVICE void Scan(T input, T& inclusive, T& exclusive, Combine combine) {
    inclusive = lanes_.scan(input, combine);
    exclusive = lanes_.up(inclusive, 1);
  }
  template <class Combine>
  UNWEAVE_DEVICE void Scan(T input, T& inclusive, T& exclusive, T initial, Combine combine) {
    inclusive = combine(initial, lanes_.scan(input, combine));
    T earlier = lanes_.up(inclusive, 1);
    exclusive = lanes_.rank() == 0 ? initial : earlier;
  }

  template <class Combine>
  UNWEAVE_DEVICE void InclusiveScan(T input, T& output, Combine combine) {
    output = lanes_.scan(input, combine);
  }
  template <class Combine>
  UNWEAVE_DEVICE void InclusiveScan(T input, T& output, Combine combine, T& total) {
    InclusiveScan(input, output, combine);
    total = lanes_.from(output, Size - 1);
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
  template <class Combine, class = __uw::IfCombines<Combine, T>>
  UNWEAVE_DEVICE void ExclusiveScan(T input, T& output, T initial, Combine combine) {
    Scan(input, input, output, initial, combine);
  }
  template <class Combine>
  UNWEAVE_DEVICE void ExclusiveScan(T input, T& output, T initial, Combine combine, T& total) {
    ExclusiveScan(input, input, combine, total);
    output = lanes_.rank() == 0 ? initial : T(combine(initial, input));
  }

  UNWEAVE_DEVICE void InclusiveSum(T input, T& output) { InclusiveScan(input, output, cub::Sum()); }
  UNWEAVE_DEVICE void InclusiveSum(T input, T& output, T& total) { InclusiveScan(input, output, cub::Sum(), total); }
  UNWEAVE_DEVICE void ExclusiveSum(T input, T& output) { ExclusiveScan(input, output, T{}, cub::Sum()); }
  UNWEAVE_DEVICE void ExclusiveSum(T input, T& output, T& total) {
    ExclusiveScan(input, output, T{}, cub::Sum(), total);
  }
  UNWEAVE_DEVICE T Broadcast(T input, unsigned lane) { return lanes_.from(input, lane); }

 private:
  __uw::Lanes<Size> lanes_;
};

}  // namespace cub
