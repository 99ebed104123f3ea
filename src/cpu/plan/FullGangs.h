// Finds the branches and loops that nearly every gang takes with all its lanes, such as `if (i < n)`. Each is emitted
// twice, and the version for a full gang needs no masks.
#pragma once

#include <unordered_set>

#include "cpu/plan/LanePatterns.h"

namespace unweave::cpu {

using FullGangs = std::unordered_set<const ir::Op*>;
FullGangs planFullGangs(const ir::Function& kernel, const LanePatterns& patterns);

/// The region of an `if` that a full gang is expected to take.
size_t usualSide(const ir::Op& branch);

/// Whether `ops` gain enough from running without a mask to be emitted twice.
bool gainFromFullMask(const std::vector<const ir::Op*>& ops, const LanePatterns& patterns);

}  // namespace unweave::cpu
