#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Gives each variable of a loop with a `break` one carried value, and each flag the type bool. Returns whether
/// anything changed.
bool simplifyBreaks(ir::Function& function);

}  // namespace unweave::rewrite
