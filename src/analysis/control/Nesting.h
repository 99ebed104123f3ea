#pragma once

#include <algorithm>

#include "ir/IR.h"

namespace unweave::analysis {

inline bool isBlockBarrier(const ir::Op& op) { return op.is(ir::Opcode::Barrier) || op.is(ir::Opcode::BarrierCount); }

/// Whether `op`, or any operation that is nested in it, is wanted.
template <class Predicate>
bool isOrHolds(const ir::Op& op, const Predicate& wanted) {
  return wanted(op) || std::ranges::any_of(op.regions(), [&](const auto& region) {
           return std::ranges::any_of(*region, [&](const ir::Op& nested) { return isOrHolds(nested, wanted); });
         });
}

/// The innermost loop around both, or null.
inline const ir::Op* loopAround(const ir::Op& a, const ir::Op& b) {
  const ir::Op* outer = a.parentOp();
  while (outer && !(outer->is(ir::Opcode::Loop) && outer->region().encloses(&b.parent()))) outer = outer->parentOp();
  return outer;
}

}  // namespace unweave::analysis
