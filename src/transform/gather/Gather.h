#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Lets each thread of a reversed stencil sum what its neighbours would have added to its element, so that only the
/// border needs atomics. Takes a simplified host function whose buffers are distinct.
void gatherStencils(ir::Function& function);

}  // namespace unweave::transform
