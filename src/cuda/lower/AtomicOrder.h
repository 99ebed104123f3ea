#pragma once

#include "ir/IR.h"

namespace unweave::cuda {

/// The first atomic of a kernel through which the order of the threads can change a result, or null. A GPU gives no
/// control over that order, not even within a block.
const ir::Op* findOrderDependentAtomic(const ir::Function& kernel);

}  // namespace unweave::cuda
