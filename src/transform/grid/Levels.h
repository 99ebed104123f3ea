#pragma once

#include <unordered_set>

#include "ir/IR.h"

namespace unweave::transform::grid {

/// Whether it is a grid barrier or an evaluated loop.
bool endsPhase(const ir::Op& op);

/// What in a kernel moves to the host when the kernel is split.
class Levels {
 public:
  explicit Levels(const ir::Op& launch);

  /// Whether the operation ends a phase, or holds one that does.
  bool splits(const ir::Op& op) const { return splitting_.contains(&op); }
  /// Whether the host can compute the value, which is then the same in all the threads that do.
  bool isKnownToHost(const ir::Value* value) const {
    return value->isLiteral() || known_.contains(value) || !kernel_.defines(value);
  }
  /// Whether it knows which way an `if` or a `loop` goes.
  bool hostDecides(const ir::Op& control) const;

 private:
  void assumeKnown(const ir::Region& region);
  void dropUnknown(ir::Op& op);

  const ir::Region& kernel_;
  std::unordered_set<const ir::Op*> splitting_;
  std::unordered_set<const ir::Value*> known_;
};

}  // namespace unweave::transform::grid
