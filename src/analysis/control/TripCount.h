#pragma once

#include "ir/IR.h"

namespace unweave::analysis {

/// The number of iterations, if it follows from constants and is at most `most`.
std::optional<unsigned> constantTripCount(const ir::Op& loop, unsigned most);

/// A number of iterations, at most `most`, that the loop does not exceed if it ends at all.
std::optional<unsigned> tripBound(ir::Op& loop, unsigned most);

}  // namespace unweave::analysis
