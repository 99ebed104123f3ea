// The derivative of every pure operation. Both modes multiply by these partials with `zmul`.
#pragma once

#include "ir/Builder.h"

namespace unweave::autodiff {

/// Whether a derivative flows from operand `operand` of a pure operation to its result.
bool isDifferentiable(const ir::Op& op, unsigned operand);

/// Whether a select orders its own two arms, and so treats a tie as a maximum or a minimum does.
bool isExtremum(const ir::Op& select);

/// Emits the partial derivative of the result of a pure operation by that operand, in the result's type.
ir::Value* partial(const ir::Builder& at, const ir::Op& op, unsigned operand);

}  // namespace unweave::autodiff
