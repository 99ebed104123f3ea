// The shape of a loop in a reverse sweep, which counts the iterations of a forward loop down:
//
//   %longest = in_step_max %count
//   loop %longest > 0, %longest (%remaining) {
//     %iteration = add %remaining, -1
//     if %iteration < %count { ... }              ; the turn
//     yield %iteration > 0, %iteration
//   }
//
// A thread that left the forward loop early waits, with its adjoints as they are, until its last iteration comes up. If
// all threads ran equally long there is no maximum, and the turn's condition is `true`.
#pragma once

#include "ir/Builder.h"

namespace unweave::autodiff {

class ReverseLoop {
 public:
  /// With an empty turn.
  static ReverseLoop create(const ir::Builder& at, ir::Value* count, bool isUniform);
  /// The loop around a turn. It is an internal error if the shape is another, as it may be after simplifying.
  explicit ReverseLoop(ir::Op& turn);

  ir::Op& loop() const { return *turn_->parentOp(); }
  ir::Op& turn() const { return *turn_; }
  /// The number of the iteration that is being reversed.
  ir::Value* iteration() const { return ir::Carried{loop(), 0}.next(); }
  /// The number of iterations that the thread ran; null if that is the same for all.
  ir::Value* count() const;

 private:
  ir::Op* turn_;
};

}  // namespace unweave::autodiff
