#pragma once

#include "ir/IR.h"

namespace unweave::analysis {

/// The two values that a select, a branch or a loop chooses `value` from: for a loop, the initial one and the next.
/// Empty for any other value.
ir::Values choicesOf(const ir::Value* value);

struct Move {
  ir::Value *from, *to;
};

/// The values that a select, a shuffle, a branch or a loop may pass on as they are.
std::vector<Move> movesOf(ir::Op& op);

}  // namespace unweave::analysis
