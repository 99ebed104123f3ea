#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Starts the slow function of a long loop one iteration ahead, so that the work after it need not wait. No value
/// changes, and nothing is loaded that the loop would not load.
void pipelineLoops(ir::Function& kernel);

}  // namespace unweave::transform
