#pragma once

#include <unordered_set>

#include "ir/IR.h"

namespace unweave::analysis {

/// Which values are the same in all the threads of a group that compute them in the same iteration. It takes the kernel
/// to be free of races, so a load from one address of shared or global memory is uniform. An undefined value agrees
/// with any other.
class Uniformity {
 public:
  enum class Group : uint8_t {
    Block,
    InStep,  ///< The threads that a backend runs in step: one warp, if the kernel has warp collectives.
  };

  /// `function` is a kernel, or a host function with launches.
  explicit Uniformity(const ir::Function& function, Group group = Group::Block);

  bool isUniform(const ir::Value* value) const { return !varying_.contains(value); }
  /// Whether all the threads of the group reach `op` together, or none does.
  bool isReachedUniformly(const ir::Op& op) const;
  /// Whether all the threads that reach an `if` or a `loop` take the same way through it.
  bool hasUniformCondition(const ir::Op& op) const;

 private:
  bool varies(const ir::Op& op, size_t result) const;

  Group group_;
  std::unordered_set<const ir::Value*> varying_;
};

}  // namespace unweave::analysis
