// Every decision about a kernel that is made before any code is emitted.
#pragma once

#include <algorithm>

#include "cpu/plan/AccessGroups.h"
#include "cpu/plan/Addressing.h"
#include "cpu/plan/BoundsChecks.h"
#include "cpu/plan/CommonWork.h"
#include "cpu/plan/FullGangs.h"
#include "cpu/plan/LanePatterns.h"
#include "cpu/plan/Prefetch.h"
#include "cpu/plan/Sharing.h"
#include "cpu/plan/SplitAtBarriers.h"
#include "ir/Limits.h"
#include "runtime/Launch.h"

namespace unweave::cpu {

using ir::kWarpSize;

/// The narrow version of a kernel serves all launches but those with a huge buffer or a huge grid.
enum class IndexWidth : uint8_t { Narrow, Wide };
IndexWidth indexWidthFor(const runtime::LaunchRecord& record);

/// Whether `op` is an `if` on a NaN, or one that fails, and so is seldom taken.
bool isRareBranch(const ir::Op& op);

/// Whether `op` is an `if` that holds just a `fail` with the flag `gradient`. That can wait for the end of the block.
bool testsForNan(const ir::Op& op);

struct LoweredKernel {
  /// `kernel` must be specialised on its block shape. The copy has the same accesses, in the same order.
  LoweredKernel(const ir::Function& kernel, IndexWidth width, std::optional<unsigned> givenLanes = {},
                std::vector<unsigned> givenSums = {});

  unsigned gangs() const { return (threads + lanes - 1) / lanes; }
  bool isLongSum(unsigned parameter) const { return std::ranges::count(longSums, parameter) != 0; }
  /// The loop among `waits` that is `op` or holds it, or null.
  const ir::Op* waitAround(const ir::Op& op) const;

  std::unique_ptr<ir::Function> function;
  unsigned threads;
  /// How many threads run as one gang: a power of two, and no more than a warp.
  unsigned lanes;
  /// Whether threads may wait for earlier ones, or tell in some other way in what order they run.
  bool keepsOrder;
  /// The parameters whose floats are drained into doubles now and then.
  std::vector<unsigned> longSums;
  Sharing sharing;
  Addressing addressing;
  std::optional<LanePatterns> patterns;
  AccessGroups accessGroups;
  Prefetches prefetches;
  FullGangs fullGangs;
  BlockProgram program;
  CommonWork commonWork;
  /// How many neighbours along x may run as one block, row by row, so that memory is read in long runs.
  unsigned mostBlocksTogether = 1;
  /// A branch with no effect before it and nothing after it. A gang that is split by it starts again as several of one
  /// vector each, most of which are not. Both may be null.
  const ir::Op* guard = nullptr;
  std::unique_ptr<LoweredKernel> atEdge;
  BoundsChecks boundsChecks;
  /// The outermost loops that do nothing but wait for another thread.
  std::vector<const ir::Op*> waits;
  /// The operations that print, poll or may fail, and then those of `atEdge`.
  std::vector<ir::Op*> reported;
  /// A guess at how many instructions a block runs.
  double blockCost = 0;
};

}  // namespace unweave::cpu
