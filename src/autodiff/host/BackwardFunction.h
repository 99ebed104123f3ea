#pragma once

#include "autodiff/host/RerunPlan.h"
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

  /// Ends the way forward: hands back the results, which are at `last`, and then makes the shadows.
  void turn(const Locations& last, ReverseMode& mode);
  void finish(ReverseMode& mode);

 private:
  void addParameters();
  Locations parameters() const;
  std::vector<ObjectMemory::Object> describeObjects();
  ir::Value* shadowFor(unsigned object);
  Parameters clearGradients() const;

  const PrimalProgram& program_;
  const RerunPlan& plan_;
  std::unique_ptr<ir::Function> function_;
  ir::Op* divider_ = nullptr;
  ir::Value* budget_ = nullptr;

 public:
  rewrite::MutableVariables variables;
  Rerun rerun;
  ObjectMemory memory;
  ObjectMemory::Scope scope;
  Locations primals, shadows;
};

}  // namespace unweave::autodiff
