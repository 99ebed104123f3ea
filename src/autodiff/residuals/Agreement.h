#pragma once

#include <unordered_map>

#include "ir/IR.h"

namespace unweave::autodiff {

/// A number of threads: a constant times the block's extents along some axes.
struct ThreadCount {
  int64_t factor = 1;
  unsigned axes = 0;  ///< A bit for each.

  static ThreadCount wholeBlock() { return {1, 0b111}; }
  bool operator==(const ThreadCount&) const = default;
};

/// Threads of a block, as `reduce_add` groups them. By default each is alone.
struct ThreadGroup {
  ThreadCount size, step;

  bool operator==(const ThreadGroup&) const = default;
};

/// The groups of threads within which a value has the same bits, in all that compute it.
struct SharedBy {
  ThreadGroup group;
  bool isComputedByAll = false;  ///< By all the threads of a group, or by none.
  /// It holds only if the block's extent along x is a multiple of 32, and the grid's is at most kMostBlocksForWarps.
  bool assumesWarps = false;
};

/// Up to here, `blockIdx.x * blockDim.x + threadIdx.x` fits an int with room to spare.
constexpr int64_t kMostBlocksForWarps = 1 << 20;

/// Finds which threads agree on the values of a kernel, which it takes to be free of races. Unlike analysis::Uniformity
/// it tells the lanes of a warp apart, and so sees that a butterfly leaves one value in all of them.
class Agreement {
 public:
  explicit Agreement(const ir::Op& launch);

  /// Both are for what stands outside every loop.
  SharedBy of(const ir::Value* value) const;
  SharedBy ofTripCount(const ir::Op& loop) const;

 private:
  /// The bits of the thread's number in its block on which a value may depend: see Agreement.cpp.
  using Dependence = unsigned;

  Dependence on(const ir::Value* value) const;
  Dependence onCondition(const ir::Op& control) const;
  Dependence around(const ir::Op& op) const;
  Dependence compute(const ir::Op& op, size_t result) const;
  Dependence ofCollective(const ir::Op& op) const;
  std::optional<Dependence> ofWarpIdiom(const ir::Op& op) const;
  bool meetsWholeWarp(const ir::Op& collective) const;
  std::optional<ThreadGroup> groupOfReduction(const ir::Op& surrogate) const;
  SharedBy sharedBy(Dependence dependence, const ir::Op& place) const;

  const ir::Op& launch_;
  bool mayHaveWholeWarps_;
  std::unordered_map<const ir::Value*, Dependence> dependences_;
};

}  // namespace unweave::autodiff
