// A block's loads and stores of a tile. Each thread has consecutive items, or with STRIPED every so many.
#pragma once

#include "block.h"

namespace __uw {

template <int Threads, int Items, bool IsStriped>
struct Tile {
  struct TempStorage {};
  UNWEAVE_DEVICE Tile() {}
  UNWEAVE_DEVICE Tile(TempStorage&) {}

  /// Calls `move` with the number of each of this thread's items, and its place in the tile, if that is before `count`.
  template <class Move>
  static UNWEAVE_DEVICE void forItems(int count, Move move) {
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      int place = IsStriped ? i * Threads + rankInBlock() : rankInBlock() * Items + i;
      if (place < count) move(i, place);
    }
  }
};

}  // namespace __uw

namespace cub {

#define UNWEAVE_ALGORITHMS(prefix)                                                                    \
  prefix##_DIRECT, prefix##_STRIPED, prefix##_VECTORIZE, prefix##_TRANSPOSE, prefix##_WARP_TRANSPOSE, \
      prefix##_WARP_TRANSPOSE_TIMESLICED
enum BlockLoadAlgorithm { UNWEAVE_ALGORITHMS(BLOCK_LOAD) };
enum BlockStoreAlgorithm { UNWEAVE_ALGORITHMS(BLOCK_STORE) };
#undef UNWEAVE_ALGORITHMS

template <class T, int X, int Items, BlockLoadAlgorithm Algorithm = BLOCK_LOAD_DIRECT, int Y = 1, int Z = 1, int = 0>
struct BlockLoad : __uw::Tile<X * Y * Z, Items, Algorithm == BLOCK_LOAD_STRIPED> {
  using BlockLoad::Tile::Tile;

  template <class Iterator>
  UNWEAVE_DEVICE void Load(Iterator tile, T (&items)[Items], int count = X * Y * Z * Items) {
    this->forItems(count, [&](int i, int place) { items[i] = tile[place]; });
  }
  template <class Iterator, class Default>
  UNWEAVE_DEVICE void Load(Iterator tile, T (&items)[Items], int count, Default otherwise) {
#pragma unroll
    for (T& item : items) item = otherwise;
    Load(tile, items, count);
  }
};

template <class T, int X, int Items, BlockStoreAlgorithm Algorithm = BLOCK_STORE_DIRECT, int Y = 1, int Z = 1, int = 0>
struct BlockStore : __uw::Tile<X * Y * Z, Items, Algorithm == BLOCK_STORE_STRIPED> {
  using BlockStore::Tile::Tile;

  template <class Iterator>
  UNWEAVE_DEVICE void Store(Iterator tile, T (&items)[Items], int count = X * Y * Z * Items) {
    this->forItems(count, [&](int i, int place) { tile[place] = items[i]; });
  }
};

}  // namespace cub
