#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Takes an integer `add`, `sub` or `mul` one step toward the normal form of sums, or returns null. A constant operand
/// of an `add` or a `mul` must stand second. New operations go in front of `op`.
ir::Value* foldSum(ir::Op& op);

}  // namespace unweave::rewrite
