#pragma once

#include <unordered_set>

#include "autodiff/kinks/Switches.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

/// Computes values again at a given place, by the formulas that hold on one side of a group's ties.
class Continuation {
 public:
  /// Just computes them again, as far as they are out of sight.
  explicit Continuation(const ir::Builder& at) : at_(at) {}
  /// `side` is the sign of the group's form. `known` is sure to tie. `settled` are the surrogates of earlier kinks.
  Continuation(const ir::Builder& at, const Group& group, const Tie& known, int side,
               const std::unordered_set<const ir::Op*>& settled)
      : at_(at), group_(group), known_(&known), side_(side), settled_(&settled) {}

  /// Null if that takes more than pure operations, such as a load in a branch.
  ir::Value* of(ir::Value* value, unsigned depth = 0);

 private:
  bool isInSight(const ir::Value* value) const;
  bool dependsOnGroup(const ir::Value* value, unsigned depth);
  ir::Value* compute(const ir::Op& op, size_t result, unsigned depth);
  ir::Value* switched(const ir::Op& op, const ir::Values& operands);
  ir::Value* choose(const Tie& tie, ir::Value* ifAbove, ir::Value* ifBelow, ir::Value* apart);

  ir::Builder at_;
  std::span<const Tie> group_;
  const Tie* known_ = nullptr;
  int side_ = 0;
  const std::unordered_set<const ir::Op*>* settled_ = nullptr;
  std::unordered_map<const ir::Value*, ir::Value*> values_;
  std::unordered_map<const ir::Value*, bool> depends_;
};

}  // namespace unweave::autodiff
