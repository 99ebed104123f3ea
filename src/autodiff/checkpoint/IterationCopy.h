#pragma once

#include "autodiff/checkpoint/TapedLoops.h"
#include "ir/Clone.h"

namespace unweave::autodiff::checkpoint {

/// One run of some of the replay's code: the replay itself, or a copy of a loop's body that the sweep runs. It is asked
/// in terms of the replay's own operations and values.
class IterationCopy {
 public:
  /// The replay itself.
  explicit IterationCopy(ir::Function& function) : values_(function) {}
  /// Copies what matters of one iteration of a loop in `outer`. `carried` has a value for each of `rerun.carried`.
  IterationCopy(const IterationCopy& outer, const TapedLoop& taped, const ir::Builder& at, ir::Value* iteration,
                const ir::Values& carried);

  ir::Value* operator[](ir::Value* value) const { return values_[value]; }
  /// Null if the copy leaves it out.
  ir::Op* operator[](ir::Op* op) const;

  /// The same value, passed out of its branches until `user` can see it.
  ir::Value* reach(ir::Value* value, const ir::Op& user) const;

 private:
  void prune(const ir::Op& original, ir::Op& copy, const Rerun& rerun);

  ir::Cloner values_;
  std::optional<std::unordered_map<const ir::Op*, ir::Op*>> ops_;
};

}  // namespace unweave::autodiff::checkpoint
