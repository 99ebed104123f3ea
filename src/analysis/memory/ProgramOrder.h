#pragma once

#include <unordered_map>

#include "ir/IR.h"

namespace unweave::analysis {

/// The order in which a thread runs the operations of a kernel. Without a race or a lock, a write that cannot follow a
/// load in this order cannot follow it in another thread either.
class ProgramOrder {
 public:
  explicit ProgramOrder(const ir::Region& kernel) { number(kernel, std::nullopt); }

  /// Whether `later` stands after `earlier`, or a loop holds them both.
  bool mayFollow(const ir::Op& later, const ir::Op& earlier) const {
    return places_.at(&later).position > places_.at(&earlier).outermostLoop;
  }

 private:
  struct Place {
    size_t position;
    size_t outermostLoop;  ///< The position of that loop, or of the operation itself outside any.
  };

  void number(const ir::Region& region, std::optional<size_t> loop) {
    for (const ir::Op& op : region) {
      size_t position = places_.size();
      places_.emplace(&op, Place{position, loop.value_or(position)});
      for (const auto& nested : op.regions()) number(*nested, !loop && op.is(ir::Opcode::Loop) ? position : loop);
    }
  }

  std::unordered_map<const ir::Op*, Place> places_;
};

inline bool areInOppositeBranches(const ir::Op& a, const ir::Op& b) {
  for (const ir::Op* inner = &a; const ir::Op* outer = inner->parentOp(); inner = outer)
    if (outer->is(ir::Opcode::If) && outer->region(&inner->parent() == &outer->region(0)).encloses(&b.parent()))
      return true;
  return false;
}

}  // namespace unweave::analysis
