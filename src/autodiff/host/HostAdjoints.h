#pragma once

#include "autodiff/Activity.h"
#include "autodiff/host/ObjectMemory.h"
#include "rewrite/build/MutableVariables.h"

namespace unweave::autodiff {

/// The adjoints of a host program's scalars. The host adds to a variable, and kernels add to an f64 in memory, which
/// is read only when the sweep comes to where the scalar was computed.
class HostAdjoints {
 public:
  /// Sums are allocated at `start`.
  HostAdjoints(const Activity& activity, rewrite::MutableVariables& variables, const ir::Builder& start,
               ObjectMemory::Scope& scope)
      : activity_(activity), variables_(variables), start_(start), scope_(scope) {}

  /// Does nothing if the scalar is inactive or the term is null.
  void add(const ir::Builder& at, const ir::Value* scalar, ir::Value* term);
  /// Returns all that was added, and starts again from zero. Null if nothing can have been.
  ir::Value* take(const ir::Builder& at, const ir::Value* scalar);

  ir::Value* sumFor(const ir::Value* scalar);
  /// Has kernels add straight to a parameter's gradient, which `take` leaves alone.
  void setGradient(const ir::Value* parameter, ir::Value* sum) { gradients_[parameter] = sum; }

 private:
  const Activity& activity_;
  rewrite::MutableVariables& variables_;
  ir::Builder start_;
  ObjectMemory::Scope& scope_;
  std::unordered_map<const ir::Value*, rewrite::Variable> adjoints_;
  std::unordered_map<const ir::Value*, ir::Value*> sums_, gradients_;
};

}  // namespace unweave::autodiff
