#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Where one adjoint reaches a sum along two paths, adds up their slopes first and multiplies once. Run it on a
/// simplified derivative, before its multiply-adds are fused.
void factorAdjoints(ir::Function& derivative);

}  // namespace unweave::transform
