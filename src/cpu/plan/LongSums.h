// A float that is added to n times is off by up to n / 2^25 of itself, and stops growing after 2^24 equal terms. So a
// gradient that many threads add to is summed in doubles, and rounded once when the launch is over.
#pragma once

#include <set>

#include "analysis/launch/Evaluator.h"
#include "runtime/MemoryPool.h"

namespace unweave::cpu {

/// The parameters that are gradients of floats, which the kernel only adds to.
std::vector<unsigned> widenableSums(const ir::Function& kernel);

/// Whether an element of one of those may get many terms in this launch.
bool isLongSum(unsigned parameter, const analysis::Evaluator& launch);

/// Has the kernel add to arrays of doubles in their place.
void widenSums(ir::Function& kernel, const std::vector<unsigned>& parameters);

/// For each gradient that a thread sums in a register, the loops that carry it.
using SummingLoops = std::set<const ir::Op*>;
std::vector<SummingLoops> loopSums(const ir::Function& kernel);

/// Whether one of those may get many terms in this launch.
bool isLongSum(const SummingLoops& sum, const analysis::Evaluator& launch);

/// Has each loop move such sums into doubles every so many iterations.
void foldLoopSums(ir::Function& kernel);

/// The array of doubles for one launch.
class WideSum {
 public:
  /// Points the argument at it.
  explicit WideSum(runtime::Argument& argument);

  void addToOriginal() const;

 private:
  runtime::Buffer original_;
  runtime::Allocation memory_;
};

}  // namespace unweave::cpu
