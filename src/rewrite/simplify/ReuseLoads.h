#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Replaces a load by the value last stored to or loaded from its address, and moves a load out of a loop that cannot
/// change its result. It takes kernels to be free of races. Returns whether anything changed.
bool reuseLoads(ir::Function& function);

}  // namespace unweave::rewrite
