#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Makes every block barrier one that the whole block reaches, and drops the `exit` markers. Reverse mode needs this,
/// because a thread that has returned is alive again in the reverse sweep, and so does splitting at barriers.
void makeBarriersUniform(ir::Function& function);

}  // namespace unweave::transform
