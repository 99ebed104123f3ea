#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Folds, shares, hoists and deletes until nothing changes. Finite floats keep their exact values, so a replay that is
/// simplified in another context still takes the same branches.
void simplify(ir::Function& function);

/// Whether two operations with one result each are the same function of their operands.
bool areSameOperation(const ir::Op& a, const ir::Op& b);

}  // namespace unweave::rewrite
