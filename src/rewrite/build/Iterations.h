#pragma once

#include "analysis/control/Loops.h"

namespace unweave::rewrite {

/// The value of an induction in the iteration with this number, counted from zero.
ir::Value* valueInIteration(const ir::Builder& at, const analysis::Induction& induction, ir::Value* initial,
                            ir::Value* step, ir::Value* iteration);

/// The number of iterations that any loop ran, for use after it.
ir::Value* countIterations(ir::Op& loop, ir::Type type);

}  // namespace unweave::rewrite
