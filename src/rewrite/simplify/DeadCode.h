#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// Deletes whatever no effect depends on: operations, results, carried values, columns of tapes, and writes to storage
/// that is never read. Loops are taken to end. Returns whether anything changed.
bool removeDeadCode(ir::Function& function);

/// The same, but every loop stays, and so does every operation that is not pure, such as an unused load.
void removeDeadValues(const ir::Region& region);

}  // namespace unweave::rewrite
