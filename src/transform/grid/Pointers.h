#pragma once

#include "ir/IR.h"

namespace unweave::transform::grid {

/// Makes every pointer that a later phase of `launch` needs a pure function of integers, so that it can be recomputed
/// there. Those that the kernel keeps in local or shared memory are kept as integers too.
void encodePointers(ir::Op& launch);

}  // namespace unweave::transform::grid
