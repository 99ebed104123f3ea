#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// A simpler value that equals the result of a pure operation, or null. New operations go in front of `op`.
ir::Value* fold(ir::Op& op);

}  // namespace unweave::rewrite
