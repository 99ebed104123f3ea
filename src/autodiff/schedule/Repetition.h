#pragma once

#include <unordered_set>

#include "autodiff/schedule/Lockstep.h"
#include "ir/Clone.h"

namespace unweave::autodiff::schedule {

/// Works out how a loop can compute again what an earlier one in step with it computed, and emits that.
class Repetition {
 public:
  /// The values belong to the first place of `lockstep`, and are wanted before `position`, in its second.
  Repetition(const ir::Values& wanted, ir::Op& position, Lockstep& lockstep, KernelFacts& facts);

  bool isPossible() const { return isPossible_; }
  /// The tests at launch that must hold, or memory may have changed in between.
  const ir::Values& tests() const { return tests_; }
  /// The operations that would be repeated in each iteration.
  const std::vector<const ir::Op*>& work() const { return work_; }

  /// `at` is the position, or in a branch there. A value is zero where the first place was not reached.
  ir::Values emit(const ir::Builder& at);

 private:
  bool need(ir::Value* value);
  bool needArgument(ir::Value* argument);
  bool needResult(const ir::Op& branch, size_t index);
  ir::Value* iterationLike(const ir::Value* value) const;
  ir::Value* findEqual(ir::Value* value);
  void assume(ir::Value* test);

  void copy(const ir::Region& region, const ir::Builder& at);
  void copyBranch(const ir::Op& branch, const ir::Builder& at);
  ir::Values copyPath(size_t depth, const ir::Builder& at);

  ir::Values wanted_;
  Lockstep& lockstep_;
  KernelFacts& facts_;
  const ir::Region& outermost_;
  std::vector<const ir::Op*> available_;  ///< What the second path has computed by the position.

  std::unordered_set<const ir::Value*> seen_;
  std::unordered_set<const ir::Value*> repeated_;
  std::vector<const ir::Op*> work_;
  ir::Values exported_, iterations_, inductions_, tests_;
  ir::Cloner values_;
  bool isPossible_ = true;
};

}  // namespace unweave::autodiff::schedule
