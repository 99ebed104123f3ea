#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

/// Lets each thread of a reversed stencil sum what its neighbours would have added to its element, so that only the
/// border needs atomics. Takes a simplified host function whose buffers are distinct.
void scatterToGather(ir::Function& function);

}  // namespace unweave::autodiff
