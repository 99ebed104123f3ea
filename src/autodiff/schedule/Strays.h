#pragma once

#include "autodiff/schedule/Lockstep.h"

namespace unweave::autodiff::schedule {

/// A load of the replay, and the addition in the sweep that reverses it.
struct Reversal {
  ir::Op *load, *addition;
};
using Reversals = std::vector<Reversal>;

std::vector<ir::Op*> loadsOf(const Reversals& reversals);

/// Those among the reversals of a buffer's loads that are rare, fall on elements of other threads, and can be put off.
Reversals findStrays(const ir::Op& launch, const Reversals& all, KernelFacts& facts);

/// Leaves their additions to a launch after this one, if the test at launch holds.
void putOff(ir::Op& launch, const Reversals& strays, ir::Value* test, ir::Value* buffer, ir::Value* gradient);

}  // namespace unweave::autodiff::schedule
