// A float that is added to n times is off by up to n / 2^25 of itself, and stops growing after 2^24 equal terms. Adding
// to doubles instead would slow every addition, and counting each element's terms would cost as much. So the kernel
// adds to floats, and one addition in 64, chosen at random, also *drains* its element: it moves the float into a double
// and leaves zero. However the terms are spread, a float then holds about 64 of them, and a double the rest.
//
// Most elements of a large table get few terms, and need no double. So each is spared the first time that it is chosen.
#pragma once

#include <array>
#include <vector>

#include "runtime/Launch.h"
#include "runtime/MemoryPool.h"

namespace unweave::cpu {

/// The doubles for an array of floats, which must have started as zeros.
class LongSum {
 public:
  /// If it `isShared`, several workers add to the floats with atomics, and may drain them at once.
  LongSum(const runtime::Buffer& floats, bool isShared);

  /// Of `count` floats from this address on, drains those that lie in the array.
  void drain(uint64_t address, uint64_t count);
  /// Adds the doubles back, once the additions are over.
  void restore() const;

 private:
  /// Doubles are made a line at a time, when first needed.
  static constexpr size_t kLine = 16;
  using Line = std::array<double, kLine>;

  /// Notes that these floats of one line are chosen, and returns whether any had been before.
  bool choose(size_t begin, size_t end);
  void drainLine(size_t begin, size_t end);
  /// Gives a line the next place in `memory_`, as that stands.
  Line& open(size_t number);
  void restore(size_t begin, size_t end) const;

  float* floats_;
  size_t count_;
  bool isShared_;
  runtime::Allocation memory_;  ///< The open lines, in the order of `opened_`.
  std::vector<size_t> opened_;
  std::vector<Line*> lines_;      ///< By number. Null until it is open.
  std::vector<uint16_t> chosen_;  ///< A bit for each float of each line.
};

/// How many additions lie between one drain and the next. Each worker draws the same sequence in every launch.
class DrainIntervals {
 public:
  /// No fewer than a gang has lanes. They vary so that no pattern of addresses can stay out of step with them.
  int32_t next() {
    state_ = state_ * kMultiplier + 1;
    return kShortest + static_cast<int32_t>(state_ >> (64 - kSpreadBits));
  }

 private:
  static constexpr uint64_t kMultiplier = 6364136223846793005;
  static constexpr int32_t kShortest = 32, kSpreadBits = 6;

  uint64_t state_ = 0;
};

}  // namespace unweave::cpu
