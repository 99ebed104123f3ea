// Each TempStorage has the size and alignment of CUB 3.0's, by which sources lay out their shared memory. The functions
// here follow what each of its algorithms keeps there.
#pragma once

#include "../cuda_std.h"

namespace __uw {

constexpr bool isPowerOfTwo(int n) { return (n & (n - 1)) == 0; }

/// The size and the alignment of a type.
struct Room {
  constexpr Room operator*(int count) const { return {size * count, align}; }
  /// A union of the two.
  constexpr Room operator|(Room other) const { return Room{std::max(size, other.size), align}.aligned(other.align); }
  constexpr Room aligned(size_t least) const {
    size_t most = std::max(align, least);
    return {(size + most - 1) / most * most, most};
  }
  /// CUB holds its structs as words of at most 16 bytes.
  constexpr Room asWords() const { return {size, std::min<size_t>(align, 16)}; }

  size_t size = 1, align = 1;
};

template <class T>
constexpr Room roomFor() {
  return {sizeof(T), alignof(T)};
}

constexpr Room structOf(std::initializer_list<Room> members) {
  Room whole{0, 1};
  for (Room member : members)
    whole = {Room{whole.size, 1}.aligned(member.align).size + member.size, std::max(whole.align, member.align)};
  return whole.aligned(1);
}

/// A warp whose size is not a power of two works in memory, with spare slots for its longest step.
constexpr int slotsOfWarp(int lanes) {
  int step = 1;
  while (2 * step < lanes) step *= 2;
  return lanes + step;
}
constexpr Room warpReduceRoom(Room item, int lanes) {
  return isPowerOfTwo(lanes) ? Room() : structOf({item * slotsOfWarp(lanes), Room() * slotsOfWarp(lanes)}).asWords();
}
constexpr Room warpScanRoom(Room item, int lanes) {
  return isPowerOfTwo(lanes) ? Room() : (item * slotsOfWarp(lanes)).asWords();
}

constexpr int warpsOf(int threads) { return (threads + warpSize - 1) / warpSize; }

/// In a raking algorithm each thread leaves an item in a grid, and one warp takes a row for each lane.
constexpr int rakingRows(int threads) { return (threads + warpsOf(threads) - 1) / warpsOf(threads); }
constexpr Room rakingGrid(Room item, int threads) {
  int length = warpsOf(threads), padding = length > 2 && length % 2 == 0;
  return (item * (rakingRows(threads) * (length + padding))).aligned(16).asWords();
}

constexpr Room reduceByWarpsRoom(Room item, int threads) {
  int warps = warpsOf(threads);
  return structOf({warpReduceRoom(item, std::min(threads, 32)) * warps, item * (warps + 1)}).asWords();
}
constexpr Room reduceByRakingRoom(Room item, int threads, bool commutes) {
  Room general = warpReduceRoom(item, rakingRows(threads)) | rakingGrid(item, threads);
  return commutes ? general | structOf({Room(), rakingGrid(item, std::max(threads - warpSize, 1))}) : general;
}

constexpr Room scanByWarpsRoom(Room item, int threads) {
  return structOf({item * warpsOf(threads), Room() * warpsOf(threads), item}).aligned(32).asWords();
}
constexpr Room scanByRakingRoom(Room item, int threads) {
  return structOf({warpScanRoom(item, rakingRows(threads)), rakingGrid(item, threads), item}).asWords();
}

/// A tile that is transposed may have a spare item after every 32.
constexpr bool padsTile(int itemsPerThread) { return itemsPerThread > 4 && isPowerOfTwo(itemsPerThread); }
constexpr Room tileRoom(Room item, int threads, int itemsPerThread) {
  int count = threads * itemsPerThread;
  return (item * (count + (padsTile(itemsPerThread) ? count / 32 : 0))).aligned(16).asWords();
}

template <size_t Size, size_t Align>
struct alignas(Align) Bytes {
  char bytes[Size];
};

/// Storage that starts with `N` values. It can be __shared__, or in a union, whatever constructors they have.
template <class T, int N, size_t Size, size_t Align>
struct alignas(Align) Slots {
  UNWEAVE_DEVICE T& operator[](int i) { return reinterpret_cast<T&>(values[i]); }

  std::conditional_t<std::is_trivially_default_constructible_v<T> && alignof(T) <= Align, T, char[sizeof(T)]> values[N];
  char rest[Size - N * sizeof(T)];
};

/// What a collective uses if it is given no storage.
template <class Collective>
UNWEAVE_DEVICE typename Collective::TempStorage& privateStorage() {
  __shared__ typename Collective::TempStorage storage;
  return storage;
}

}  // namespace __uw
