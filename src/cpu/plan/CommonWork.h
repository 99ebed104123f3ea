#pragma once

#include "cpu/plan/AccessGroups.h"
#include "cpu/plan/SplitAtBarriers.h"

namespace unweave::cpu {

/// What is the same in every gang of a block, such as the second stage of a sum or the counter of a tree.
struct CommonWork {
  /// Operations that stand directly in a phase. One gang runs them for all, before the rest of their phase.
  std::unordered_set<const ir::Op*> ops;
  /// The branches and loops that hold barriers, and that all the threads take the same way.
  std::unordered_set<const ir::Op*> controls;
  /// Arguments and results of those loops.
  std::unordered_set<const ir::Value*> carried;
};

CommonWork findCommonWork(const ir::Function& kernel, unsigned lanes, const BlockProgram& program,
                          const LanePatterns& patterns, const AccessGroups& groups);

}  // namespace unweave::cpu
