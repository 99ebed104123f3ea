// What a kernel receives: its arguments, and its place in the grid.
#pragma once

#include "frontend/normalize/LlvmProgram.h"

namespace unweave::frontend {

/// Makes the root a new function that takes the leaves of the kernel's parameters, and calls the kernel.
void flattenParameters(Program& program);

/// Turns the root's uses of threadIdx, blockIdx, blockDim and gridDim into uses of local variables, which it fills from
/// the builtins that take an axis.
void bindCoordinates(Program& program);

}  // namespace unweave::frontend
