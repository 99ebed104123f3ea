// The derivatives of reductions and scans. What they need of the primal values is emitted just after the operation.
#pragma once

#include "ir/Builder.h"

namespace unweave::autodiff {

/// `tangentOf` gives that of an operand, or null for zero. So may the result be.
ir::Value* tangentOfGroup(const ir::Builder& at, ir::Op& op, const std::function<ir::Value*(ir::Value*)>& tangentOf);

/// Each float operand, with what it gets from the adjoint of the result.
std::vector<std::pair<ir::Value*, ir::Value*>> adjointsOfGroup(const ir::Builder& at, ir::Op& op, ir::Value* adjoint);

}  // namespace unweave::autodiff
