#pragma once

#include "autodiff/host/Versions.h"

namespace unweave::autodiff {

/// A stack of states of a host loop: its carried scalars, and a version of each object that it writes and its sweep
/// needs. Nothing is ever restored, so states must be sought in decreasing order.
class Checkpoints {
 public:
  /// Counts the iterations and saves the first state. It keeps within the loop's budget, but has room for two states
  /// whatever that is. All that the loop writes must be writable in `outside`.
  Checkpoints(const ir::Builder& at, BackwardFunction& backward, const ir::Op& loop, const Locations& outside,
              ObjectMemory::Scope& scope);

  ir::Value* iterations() const { return iterations_; }

  /// Runs the whole loop, as the first pass over the checkpoints, and returns where it leaves the objects. If it is
  /// called at all it must be before `stateAt`.
  Locations runToEnd(const ir::Builder& at, const Objects& wanted);
  /// Brings the state before an iteration to the top. Gives the rerun the loop's arguments, and returns the objects.
  Locations stateAt(const ir::Builder& at, ir::Value* iteration);
  void pop(const ir::Builder& at) const;

 private:
  /// A variable, with an array that keeps its value for each slot.
  struct Column {
    rewrite::Variable variable;
    ir::Value* array = nullptr;

    ir::Value* load(const ir::Builder& at, ir::Value* slot) const;
    void save(const ir::Builder& at, ir::Value* slot) const;
  };

  ir::Value* countSlots(const ir::Builder& at) const;
  void approach(const ir::Builder& at, ir::Value* goal, const Objects& wanted);
  void advance(const ir::Builder& at, ir::Value* goal, const Objects& wanted);
  void setArguments(const ir::Builder& at, ir::Value* iteration) const;

  BackwardFunction& backward_;
  const ir::Op& loop_;
  Versions versions_;
  ir::Value* iterations_;
  ir::Value* slots_ = nullptr;
  rewrite::Variable top_, position_;  ///< The slot on top, and the iteration that a state stands before.
  std::vector<std::pair<const ir::Value*, rewrite::Variable>> scalars_;  ///< By argument. A counter needs none.
  std::vector<Column> columns_;  ///< That of `position_` first. Empty if a state holds nothing else.
};

}  // namespace unweave::autodiff
