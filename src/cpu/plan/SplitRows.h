#pragma once

#include "ir/IR.h"

namespace unweave::cpu {

/// Lets a gang that fills a tile by a flat index make its accesses row by row, as vectors. Run before narrowAddresses.
void splitRows(ir::Function& kernel, unsigned lanes);

}  // namespace unweave::cpu
