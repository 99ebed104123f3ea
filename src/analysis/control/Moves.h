#pragma once

#include "ir/IR.h"

namespace unweave::analysis {

struct Move {
  ir::Value *from, *to;
};

/// The values that a select, a shuffle, a branch or a loop may pass on as they are.
std::vector<Move> movesOf(ir::Op& op);

}  // namespace unweave::analysis
