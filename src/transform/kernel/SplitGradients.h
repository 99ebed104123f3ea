#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Where a pointer may lead into a gradient that the kernel only adds to, or into other memory, gives that gradient an
/// addition of its own. A backend can then send it to a private copy, or to doubles. Simplify afterwards.
void splitGradientAdditions(ir::Function& kernel);

}  // namespace unweave::transform
