// A float that is added to n times is off by up to n / 2^25 of itself, and stops growing after 2^24 equal terms. Adding
// to doubles instead would slow every addition, and counting each element's terms would cost as much. So the kernel
// adds to floats, and one addition in 64, chosen at random, also *drains* its element: it moves the float into a double
// and leaves zero. However the terms are spread, a float then holds about 64 of them, and a double the rest.
//
// Most elements of a large table get few terms, and need no double. So each is spared the first time that it is chosen.
#pragma once

#include <array>
#include <vector>

#include "cpu/run/Frame.h"
#include "runtime/Launch.h"
#include "runtime/MemoryPool.h"

namespace unweave::cpu {

/// The doubles for an array of floats, which must have started as zeros.
class LongSum {
 public:
  /// If it `isShared`, several workers add to the floats with atomics, and may drain them at once.
  LongSum(const runtime::Buffer& floats, bool isShared);

  /// With this, the generated code drains a few floats by itself, if they are not shared and their line is open.
  LongSumView view() const { return {floats_, static_cast<const void*>(lines_.data())}; }
  /// Of `count` floats from this address on, drains those that lie in the array.
  void drain(uint64_t address, uint64_t count);
  /// Adds the doubles back, once the additions are over.
  void restore() const;

 private:
  /// Doubles are made a line at a time, when first needed.
  static constexpr size_t kLine = LongSumView::kLine;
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

}  // namespace unweave::cpu
