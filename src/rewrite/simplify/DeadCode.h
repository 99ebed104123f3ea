#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Deletes whatever no effect depends on: operations, results, carried values, columns of tapes, and writes to storage
/// that is never read. Loops are taken to end. Returns whether anything changed.
bool removeDeadCode(ir::Function& function);

}  // namespace unweave::rewrite
