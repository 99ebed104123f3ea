#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string>

#include "ir/Limits.h"
#include "runtime/Launch.h"

namespace unweave::check {

using ir::kWarpSize;

/// The linear index of a thread in its block.
using Thread = uint16_t;
/// In increasing order.
using Threads = std::span<const Thread>;
/// A bit for each lane of a warp.
using Lanes = uint32_t;

constexpr unsigned warpOf(Thread thread) { return thread / kWarpSize; }
constexpr unsigned laneOf(Thread thread) { return thread % kWarpSize; }
constexpr Lanes laneBit(Thread thread) { return Lanes{1} << laneOf(thread); }
constexpr Thread threadAt(unsigned warp, unsigned lane) { return warp * kWarpSize + lane; }

template <class Visit>
void forEachThread(unsigned warp, Lanes lanes, Visit&& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(threadAt(warp, std::countr_zero(lanes)));
}

/// Visits each warp that has any of these threads, with their lanes.
template <class Visit>
void forEachWarp(Threads threads, Visit&& visit) {
  for (size_t i = 0; i < threads.size();) {
    unsigned warp = warpOf(threads[i]);
    Lanes lanes = 0;
    for (; i < threads.size() && warpOf(threads[i]) == warp; ++i) lanes |= laneBit(threads[i]);
    visit(warp, lanes);
  }
}

using Shape = std::array<uint32_t, 3>;

constexpr uint64_t volumeOf(const Shape& shape) { return uint64_t{shape[0]} * shape[1] * shape[2]; }

constexpr uint32_t coordinateOf(uint64_t index, const Shape& shape, size_t axis) {
  for (size_t i = 0; i < axis; ++i) index /= shape[i];
  return index % shape[axis];
}

/// "(3,1,0)".
std::string describeIndex(uint64_t index, const Shape& shape);

/// "thread (3,1,0) of block (2,0,0)".
std::string describeThread(const runtime::LaunchRecord& launch, uint64_t block, Thread thread);

}  // namespace unweave::check
