#pragma once

#include "frontend/normalize/LlvmProgram.h"

namespace unweave::frontend {

/// Has each function with an UNWEAVE_DERIVATIVE run both its surrogate and its own body, and give each result the value
/// from the one and the derivative from the other. Run before anything is inlined into the root.
void attachCustomRules(Program& program);

}  // namespace unweave::frontend
