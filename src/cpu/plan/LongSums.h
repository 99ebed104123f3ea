// Finds the gradients that get so many terms that a plain float would lose its digits. Those in memory are drained into
// doubles as the launch runs (run/LongSum.h), and those in registers are folded here.
#pragma once

#include <set>

#include "analysis/launch/Evaluator.h"

namespace unweave::cpu {

/// The parameters that are gradients of floats, which the kernel only adds to.
std::vector<unsigned> summedGradients(const ir::Function& kernel);

/// Whether an element of one of those may get many terms in this launch.
bool isLongSum(unsigned parameter, const analysis::Evaluator& launch);

/// For each gradient that a thread sums in a register, the loops that carry it.
using SummingLoops = std::set<const ir::Op*>;
std::vector<SummingLoops> loopSums(const ir::Function& kernel);

/// Whether one of those may get many terms in this launch.
bool isLongSum(const SummingLoops& sum, const analysis::Evaluator& launch);

/// Has each loop move such sums into a second float every so many iterations, keeping what that rounds away.
void foldLoopSums(ir::Function& kernel);

}  // namespace unweave::cpu
