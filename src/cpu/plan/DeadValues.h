#pragma once

#include "ir/IR.h"

namespace unweave::cpu {

/// Removes the pure operations, and the results of branches and loops, that no effect depends on.
void removeDeadValues(ir::Function& kernel);

}  // namespace unweave::cpu
