// A block's loads and stores of a tile. Each thread moves its own items straight to or from the tile. Where CUB
// transposes them in shared memory, there are its barriers, and `check` sees that memory used as CUB would.
#pragma once

#include "block.h"

namespace __uw {

/// As CUB numbers the algorithms of both.
enum class Route { Direct, Striped, Vectorized, Transposed, WarpTransposed, Timesliced };

template <class T, int X, int Y, int Z, int Items, Route How>
struct Tile {
  static constexpr int Threads = X * Y * Z, Size = Threads * Items;
  static constexpr bool Transposes = How >= Route::Transposed;
  static constexpr Room Buffer =
      Transposes ? tileRoom(roomFor<T>(), How == Route::Timesliced ? warpSize : Threads, Items) : Room();

  /// Where one of this thread's items is in the tile.
  static UNWEAVE_DEVICE int placeOf(int i) {
    return How == Route::Striped ? i * Threads + rankIn<X, Y, Z>() : rankIn<X, Y, Z>() * Items + i;
  }

  /// Synchronises as a transposition does. Under `check`, it also carries one out, to or from the stripes in which CUB
  /// accesses the tile.
  static UNWEAVE_DEVICE void transpose(T (&items)[Items], void* storage, bool isFromStripes) {
    if constexpr (How == Route::Transposed || (Transposes && Threads % warpSize == 0)) {
      constexpr int Stripe = How == Route::Transposed ? Threads : warpSize;
      int rank = rankIn<X, Y, Z>();
      auto slot = [&](int i, bool isStriped) -> T& {
        int place = isStriped ? (rank - rank % Stripe) * Items + i * Stripe + rank % Stripe : placeOf(i);
        if (How == Route::Timesliced) place %= warpSize * Items;
        return static_cast<T*>(storage)[place + (padsTile(Items) ? place / 32 : 0)];
      };
      // The warps of a timesliced one take turns, and the last turn is the one that later code can meet.
      if (How == Route::Timesliced && (isFromStripes || Threads > warpSize)) __syncthreads();
      bool usesStorage = __uw_is_checking() && (How != Route::Timesliced || rank >= Threads - warpSize);
      if (usesStorage) {
        // The mark keeps LLVM from dropping the store of an item that is not set.
#pragma unroll
        for (int i = 0; i < Items; ++i) slot(i, isFromStripes) = definedIf(items[i], true, "unused");
      }
      How == Route::Transposed ? __syncthreads() : __syncwarp();
      if (!usesStorage) return;
#pragma unroll
      for (int i = 0; i < Items; ++i) items[i] = touch(slot(i, !isFromStripes));
    }
  }

  /// The same, on a copy.
  static UNWEAVE_DEVICE void synchronise(const T (&items)[Items], void* storage, bool isFromStripes) {
    T copy[Items];
#pragma unroll
    for (int i = 0; i < Items; ++i) copy[i] = items[i];
    transpose(copy, storage, isFromStripes);
  }
};

template <class T>
UNWEAVE_DEVICE bool haveSameBits(T a, T b) {
  Word<alignof(T) < 4 ? alignof(T) : 4> x[sizeof(T) / (alignof(T) < 4 ? alignof(T) : 4)], y[sizeof x / sizeof *x];
  __builtin_memcpy(x, &a, sizeof a);
  __builtin_memcpy(y, &b, sizeof b);
  bool same = true;
#pragma unroll
  for (size_t i = 0; i < sizeof x / sizeof *x; ++i) same &= x[i] == y[i];
  return same;
}

}  // namespace __uw

namespace cub {

#define UNWEAVE_ALGORITHMS(prefix)                                                                    \
  prefix##_DIRECT, prefix##_STRIPED, prefix##_VECTORIZE, prefix##_TRANSPOSE, prefix##_WARP_TRANSPOSE, \
      prefix##_WARP_TRANSPOSE_TIMESLICED
enum BlockLoadAlgorithm { UNWEAVE_ALGORITHMS(BLOCK_LOAD) };
enum BlockStoreAlgorithm { UNWEAVE_ALGORITHMS(BLOCK_STORE) };
#undef UNWEAVE_ALGORITHMS

template <class T, int X, int Items, BlockLoadAlgorithm Algorithm = BLOCK_LOAD_DIRECT, int Y = 1, int Z = 1, int = 0>
class BlockLoad {
  using Tile = __uw::Tile<T, X, Y, Z, Items, __uw::Route(Algorithm)>;

 public:
  struct TempStorage : __uw::Bytes<Tile::Buffer.size, Tile::Buffer.align> {};
  UNWEAVE_DEVICE BlockLoad(TempStorage& storage = __uw::privateStorage<BlockLoad>()) : storage_(storage) {}

  /// An item past `count` is left as it was. CUB's transposition swaps it for another such item, so it is defined only
  /// if the source has set the two alike.
  template <class Iterator>
  UNWEAVE_DEVICE void Load(Iterator tile, T (&items)[Items], int count) {
    T before[Items], swapped[Items];
#pragma unroll
    for (int i = 0; i < Items; ++i) swapped[i] = before[i] = items[i];
    read(tile, items, count);
    Tile::transpose(swapped, &storage_, true);
    if (!__uw_is_checking()) return;
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      bool isKept = __uw::isSet(before[i]) & (!Tile::Transposes || __uw::haveSameBits(before[i], swapped[i]));
      items[i] = __uw::definedIf(items[i], Tile::placeOf(i) < count | isKept,
                                 "cub::BlockLoad without a default value does not set the items past the valid ones");
    }
  }
  template <class Iterator, class Default>
  UNWEAVE_DEVICE void Load(Iterator tile, T (&items)[Items], int count, Default otherwise) {
#pragma unroll
    for (T& item : items) item = otherwise;
    read(tile, items, count);
    Tile::synchronise(items, &storage_, true);
  }
  template <class Iterator>
  UNWEAVE_DEVICE void Load(Iterator tile, T (&items)[Items]) {
#pragma unroll
    for (int i = 0; i < Items; ++i) items[i] = tile[Tile::placeOf(i)];
    Tile::synchronise(items, &storage_, true);
  }

 private:
  template <class Iterator>
  static UNWEAVE_DEVICE void read(Iterator tile, T (&items)[Items], int count) {
#pragma unroll
    for (int i = 0; i < Items; ++i)
      if (Tile::placeOf(i) < count) items[i] = tile[Tile::placeOf(i)];
  }

  TempStorage& storage_;
};

template <class T, int X, int Items, BlockStoreAlgorithm Algorithm = BLOCK_STORE_DIRECT, int Y = 1, int Z = 1, int = 0>
class BlockStore {
  using Tile = __uw::Tile<T, X, Y, Z, Items, __uw::Route(Algorithm)>;
  static constexpr __uw::Room Room =
      Tile::Transposes ? __uw::structOf({Tile::Buffer, __uw::roomFor<int>()}) : Tile::Buffer;

 public:
  struct TempStorage : __uw::Bytes<Room.size, Room.align> {};
  UNWEAVE_DEVICE BlockStore(TempStorage& storage = __uw::privateStorage<BlockStore>()) : storage_(storage) {}

  template <class Iterator>
  UNWEAVE_DEVICE void Store(Iterator tile, T (&items)[Items]) {
    Tile::synchronise(items, &storage_, false);
#pragma unroll
    for (int i = 0; i < Items; ++i) tile[Tile::placeOf(i)] = items[i];
    spoil(items);
  }
  template <class Iterator>
  UNWEAVE_DEVICE void Store(Iterator tile, T (&items)[Items], int count) {
    Tile::synchronise(items, &storage_, false);
    if (Tile::Transposes) __syncthreads();
#pragma unroll
    for (int i = 0; i < Items; ++i)
      if (Tile::placeOf(i) < count) tile[Tile::placeOf(i)] = items[i];
    spoil(items);
  }

 private:
  static UNWEAVE_DEVICE void spoil(T (&items)[Items]) {
    if (!Tile::Transposes || Items == 1 || !__uw_is_checking()) return;
#pragma unroll
    for (T& item : items)
      item = __uw::definedIf(item, false, "a cub::BlockStore that transposes leaves other threads' items in its array");
  }

  TempStorage& storage_;
};

}  // namespace cub
