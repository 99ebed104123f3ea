#pragma once

#include "frontend/normalize/LlvmProgram.h"

namespace unweave::frontend {

/// Turns Clang's code for a kernel into what `structure` takes: one function, with an argument for each leaf, that
/// calls nothing with a body, copies memory only by typed loads and stores, and has no switch. Its loops are natural,
/// and rotated where they can be, and only one jump leads onto each exit path.
void normalize(Program& program);

}  // namespace unweave::frontend
