#pragma once

#include "autodiff/host/RerunPlan.h"
#include "autodiff/host/SplitAtTurn.h"
#include "rewrite/build/MutableVariables.h"

namespace unweave::autodiff {

/// The backward function of a host program, without its sweep: its parameters, and memory for the objects and their
/// shadows.
class BackwardFunction {
 public:
  BackwardFunction(const PrimalProgram& program, const RerunPlan& plan);

  /// Where what lasts as long as the function is allocated, and where the sweep goes.
  ir::Builder start() const { return ir::Builder(*divider_); }
  ir::Builder end() const;
  /// Of a parameter of the program, or null.
  ir::Value* derivativeOf(const ir::Value* parameter) const;
  /// The share of the memory budget that the checkpoints of one loop may take.
  ir::Value* budgetForLoop();

  const BufferLiveness& needs() const { return plan_.needs; }
  const Footprints& footprints() const { return plan_.footprints; }
  /// Of an action that the rerun has come to.
  Effect effectOf(const ir::Builder& at, const ir::Op& action, unsigned object) const;

  /// These three see to it that the sweep leaves the residuals as they are, unless the request lets it spend them.
  /// Whether a loop has a checkpoint for every state, given whether they fit its budget.
  ir::Value* keepsAllStates(const ir::Builder& at, const ir::Op& loop, ir::Value* allFit);
  /// Where the sweep of a branch or a loop finds the objects, as it runs that again.
  Locations sparingResiduals(const ir::Op& op, Locations locations) const;
  /// Takes a host boolean under which the sweep writes to what the way forward left.
  void keepNoBuffersIf(ir::Value* overwrites);

  /// Ends the way forward: hands back the results, which are at `last`, and then makes the shadows.
  void turn(const Locations& last, ReverseMode& mode);
  /// Returns the forward function, if that keeps buffers.
  ForwardFunction finish(ReverseMode& mode);

 private:
  void addParameters();
  Locations parameters() const;
  std::vector<ObjectMemory::Object> describeObjects();
  ir::Value* shadowFor(unsigned object);
  Parameters clearGradients() const;
  bool sparesResiduals() const { return !plan_.results.empty() && !program_.request.isPulledOnce; }

  const PrimalProgram& program_;
  const RerunPlan& plan_;
  std::unique_ptr<ir::Function> function_;
  ir::Op* divider_ = nullptr;
  ir::Value* budget_ = nullptr;
  Turn turn_;
  ir::Values overwrites_;

 public:
  rewrite::MutableVariables variables;
  Rerun rerun;
  ObjectMemory memory;
  ObjectMemory::Scope scope;
  Locations primals, shadows;
};

}  // namespace unweave::autodiff
