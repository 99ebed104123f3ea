// Rewrites addresses as a 32-bit offset from the start of an object.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "analysis/memory/PointsTo.h"

namespace unweave::cpu {

/// The furthest that a constant displacement, or the stride of a whole gang, may take a narrow offset.
constexpr int64_t kMaxDisplacement = int64_t{1} << 19;
/// Offsets into an object smaller than this fit in 32 bits, even when displaced in both those ways.
constexpr uint64_t kNarrowObjectBytes = (uint64_t{1} << 31) - 2 * kMaxDisplacement;
/// More than any machine can map, and little enough that sizes capped to it never overflow.
constexpr uint64_t kUnmappableBytes = uint64_t{1} << 48;

/// The size of a `local`, rounded up to its alignment.
uint64_t paddedSize(const ir::Op& local);

/// Whether pointers in the launch's buffers lead to an object. It then stands for every allocation that one line of the
/// host has made, and only one of them is its argument.
bool isReachedThroughMemory(const ir::Value* object);

struct Addressing {
  /// The new `ptr_add`s. Wherever one is dereferenced, its index has not wrapped from lane to lane.
  std::unordered_set<const ir::Op*> narrow;
  /// The locals whose elements lie side by side with those of the other lanes, and the size of an element.
  std::unordered_map<const ir::Value*, unsigned> interleaved;

  /// How far one lane's part of a local is from the next lane's.
  uint64_t laneStride(const ir::Op& local) const;
};

/// Narrows the address of each access that is known to stay within one local or shared array, and within one
/// parameter's buffer too if `buffersAreSmall`. What is no longer needed stays behind, for removeDeadValues.
Addressing narrowAddresses(ir::Function& kernel, const analysis::PointsTo& pointsTo, unsigned lanes,
                           bool buffersAreSmall);

}  // namespace unweave::cpu
