#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Gives the loops that end on `i != n`, or on a test of pointers, a counter and a limit that analysis::limitOf finds.
/// Run once invariants are hoisted and shared. Returns whether anything changed.
bool countLoops(ir::Function& function);

}  // namespace unweave::rewrite
