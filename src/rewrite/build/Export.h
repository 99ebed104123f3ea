// Passes values out of the branches and loops that define them.
#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// A value that `to` can see, which is `value` in the threads that ran `from`, and `otherwise` in the others. Each
/// branch on the way gets a result for it and each loop a carried value, unless it has one already.
ir::Value* passOut(const ir::Region& from, const ir::Region& to, ir::Value* value, ir::Value* otherwise);

/// The same, from where the value is defined. It is undefined in the threads that did not compute it.
ir::Value* visibleIn(const ir::Region& region, ir::Value* value);

/// After `value` has been moved into a branch, passes it out to the users that stayed behind.
void exportFrom(const ir::Region& branch, ir::Value* value, ir::Value* otherwise);

}  // namespace unweave::rewrite
