#pragma once

#include "ir/Builder.h"

namespace unweave::rewrite {

/// Griewank's schedule for visiting the iterations of a loop in reverse: with s slots, C(s + t, t) iterations run at
/// most t more times each. Emits where to stop and save on the way from iteration `from` to a later `goal`. `slots`
/// counts the one that holds `from`, and not the state that is being advanced.
ir::Value* emitNextCheckpoint(const ir::Builder& at, ir::Value* from, ir::Value* goal, ir::Value* slots);

}  // namespace unweave::rewrite
