#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Removes the branches, loops, results and carried values that decide nothing, turns tiny branches into selects, and
/// joins neighbouring branches on one condition. Returns whether anything changed.
bool simplifyControl(ir::Region& region);

}  // namespace unweave::rewrite
