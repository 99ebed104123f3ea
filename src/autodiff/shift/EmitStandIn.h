#pragma once

#include "autodiff/shift/FinalMaximum.h"

namespace unweave::autodiff {

/// Emits a stand-in, and returns what it gives for each of its exits. The source's code stays as it is.
std::vector<std::pair<Use, ir::Value*>> emitStandIn(const StandIn& plan, const Proof& proof);

/// Emits `value * exp(rate * difference)`.
ir::Value* emitRescaled(const ir::Builder& at, ir::Value* value, ir::Value* rate, ir::Value* difference);

}  // namespace unweave::autodiff
