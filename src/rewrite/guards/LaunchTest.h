#pragma once

#include "analysis/index/Bounds.h"
#include "ir/Clone.h"

namespace unweave::rewrite {

/// Collects what a proof takes for granted, and emits it as one boolean of the host, in front of a launch. What can be
/// settled at compile time is left out. Unless a launch runs a thread, the boolean may be anything.
class LaunchTest {
 public:
  using Ref = analysis::Formulas::Ref;

  explicit LaunchTest(ir::Op& launch, analysis::Bounds::Sizes sizes = analysis::Bounds::Sizes::Any);

  analysis::Bounds& bounds() { return bounds_; }
  analysis::Formulas& formulas() { return bounds_.formulas(); }
  const analysis::Invariants& invariants() const { return bounds_.invariants(); }

  /// A boolean of the host.
  void assume(ir::Value* condition) { all_ = host_.emit(ir::Opcode::And, {all_, condition}); }
  /// Nothing stands for conditions that cannot hold.
  void assume(const std::optional<analysis::Conditions>& conditions);
  void assumeAtMost(Ref x, Ref y);
  void assumeEqual(Ref x, Ref y);

  /// Emits whether all that holds, and forgets it. Returns the constant false if it is seen that it cannot.
  ir::Value* emit();
  /// As an i64.
  ir::Value* emitInteger(Ref formula) { return host_.cast(ir::Opcode::FToS, emit(formula), ir::Type::I64); }
  /// Has the host compute an invariant of the kernel.
  ir::Value* onHost(ir::Value* invariant);

 protected:
  /// That an operation of the host gives true for these operands.
  void assume(ir::Opcode opcode, std::vector<Ref> operands);

 private:
  void assumeLimit(const analysis::Condition& condition);
  ir::Value* emitLimit(const analysis::Condition& condition);
  /// As an f64.
  ir::Value* emit(Ref formula);

  ir::Op& launch_;
  analysis::Bounds bounds_;
  ir::Builder host_;
  ir::Cloner hoisted_;
  std::map<Ref, ir::Value*> emitted_;

  ir::Value* all_;
  analysis::Conditions limits_;
  std::vector<std::pair<ir::Opcode, std::vector<Ref>>> operations_;
  bool isPossible_ = true;
};

}  // namespace unweave::rewrite
