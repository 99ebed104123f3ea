#pragma once

#include "autodiff/host/Plan.h"
#include "autodiff/host/Variables.h"

namespace unweave::autodiff {

/// The backward function of a host program, without its sweep: its parameters, and memory for the objects and their
/// shadows.
class Frame {
 public:
  Frame(const Program& program, const Plan& plan);

  /// Where what lasts as long as the function is allocated, and where the sweep goes.
  ir::Builder start() const { return ir::Builder(*divider_); }
  ir::Builder end() const;
  /// The extra parameter of one of the entry's own, or null.
  ir::Value* derivativeOf(const ir::Value* parameter) const;
  /// The share of the memory budget that the checkpoints of one loop may take.
  ir::Value* budgetForLoop();

  const Needs& needs() const { return plan_.needs; }
  const Footprints& footprints() const { return plan_.footprints; }
  /// Of an action that the rerun has come to.
  Effect effectOf(const ir::Builder& at, const ir::Op& action, unsigned object) const;

  /// Ends the way forward: hands back the results, which are at `last`, and then makes the shadows.
  void turn(const Locations& last, ReverseMode& mode);
  void finish(ReverseMode& mode);

 private:
  void addParameters();
  Locations parameters() const;
  std::vector<Memory::Object> describeObjects();
  ir::Value* shadowFor(unsigned object);
  Parameters clearGradients() const;

  const Program& program_;
  const Plan& plan_;
  std::unique_ptr<ir::Function> function_;
  ir::Values parameters_, derivatives_;     ///< By parameter of the program.
  std::map<unsigned, ir::Value*> results_;  ///< By object.
  ir::Op* divider_ = nullptr;
  ir::Value* budget_ = nullptr;

 public:
  Variables variables;
  Rerun rerun;
  Memory memory;
  Memory::Scope scope;
  Locations primals, shadows;
};

}  // namespace unweave::autodiff
