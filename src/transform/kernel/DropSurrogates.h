#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Replaces each `surrogate` by its value. Run after the last differentiation, and then simplify.
void dropSurrogates(ir::Function& function);

}  // namespace unweave::transform
