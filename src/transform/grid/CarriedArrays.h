#pragma once

#include "transform/grid/Scratch.h"

namespace unweave::transform::grid {

/// Gives each phase that is nested in `launch` its own local and shared arrays in place of the launch's, holding what
/// earlier phases left in them.
void carryArrays(ir::Op& launch, const Scratch& scratch);

}  // namespace unweave::transform::grid
