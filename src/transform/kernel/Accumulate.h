#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Makes atomic additions cheaper: those to one address are combined, over a loop in a register, and those that are
/// known to be exclusive become plain loads and stores. Run it on a simplified kernel that is already specialised.
void lowerAccumulation(ir::Function& kernel);

}  // namespace unweave::transform
