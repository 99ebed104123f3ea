#pragma once

#include <algorithm>

#include "ir/Builder.h"

namespace unweave::rewrite {

/// After `value` has been moved into the first region of an `if`, gives the users that stayed outside a result of the
/// `if` instead, which is `otherwise` on the other side.
inline void exportFrom(const ir::Region& branch, ir::Value* value, ir::Value* otherwise) {
  ir::Value* exported = nullptr;
  for (ir::Op* user : std::vector(value->users())) {
    if (branch.encloses(&user->parent())) continue;
    if (!exported) exported = addIfResult(*branch.parentOp(), value, otherwise);
    exported->name = value->name;
    user->setOperand(std::ranges::find(user->operands(), value) - user->operands().begin(), exported);
  }
}

}  // namespace unweave::rewrite
