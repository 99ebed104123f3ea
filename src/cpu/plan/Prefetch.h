// Helps the caches with accesses that move through global memory at a steady pace.
#pragma once

#include <unordered_map>

#include "cpu/plan/AccessGroups.h"

namespace unweave::cpu {

constexpr int64_t kCacheLine = 64;

struct Prefetches {
  /// New operations, whose results are unused: each gives the address of a later access, and this many bytes from there
  /// are worth prefetching.
  std::unordered_map<const ir::Op*, int64_t> prefetches;
  /// The loops in which threads walk down columns. If the whole block takes each step together, it reads rows.
  std::vector<const ir::Op*> columnWalks;
};

/// Whether some loop has each thread work through a row of its own. Rows often compete for the same few places in the
/// cache, so it pays to have few in use at a time.
bool threadsWalkRows(const ir::Function& kernel);

/// Adds pure operations to the kernel, so the patterns must be found again.
Prefetches planPrefetches(ir::Function& kernel, unsigned lanes, const LanePatterns& patterns,
                          const AccessGroups& groups);

}  // namespace unweave::cpu
