#pragma once

#include <map>

#include "analysis/index/Guards.h"
#include "analysis/index/LinearForm.h"
#include "analysis/index/Ranges.h"
#include "ir/Clone.h"
#include "ir/Expr.h"

namespace unweave::rewrite {

/// Emits host code, in front of a launch, that bounds the kernel's integers for the arguments at hand. It computes in
/// double precision, which does not wrap. Every bound is valid only if `assumptions()` is true.
class LaunchBounds {
 public:
  struct Interval {
    ir::Expr low, high;
  };

  LaunchBounds(ir::Op& launch, const analysis::Linearizer& linearizer);

  /// Of the digit, as a signed integer, in the threads that are at `place`.
  Interval of(analysis::Digit digit, const ir::Region& place);
  Interval ofSum(const analysis::LinearForm& form, const ir::Region& place);
  /// Of factor * invariants.
  ir::Expr coefficient(const analysis::Term& term);
  ir::Value* onHost(ir::Value* invariant);
  ir::Expr numberOf(ir::Value* invariant);
  ir::Expr number(double value) const { return {host_, host_.number(ir::Type::F64, value)}; }

  /// Adds to the assumptions what makes the form exact.
  void assumeNoWrap(const analysis::LinearForm& form, const ir::Region& place);
  /// Whether the two can be a quotient and the remainder of the same division, and if so assumes that they are. The
  /// remainder may leave out multiples of the divisor, as `threadIdx.x % 32` does beside a global index over 32.
  bool assumeTwins(const analysis::Division& quotient, const analysis::Division& remainder);
  void assumeMultiple(ir::Expr number, ir::Value* divisor);
  void assume(ir::Value* condition) { assumptions_ = host_.emit(ir::Opcode::And, {assumptions_, condition}); }
  ir::Value* assumptions() const { return assumptions_; }
  /// Whether every bound so far follows from the arguments, and none is just the end of a type.
  bool areInformative() const { return areInformative_; }

 private:
  Interval of(ir::Value* value, const ir::Region& place);
  Interval ofType(ir::Type type) const;
  Interval unguarded(ir::Value* value, const ir::Region& place);
  Interval ofUnknown(ir::Type type);
  Interval ofInduction(ir::Value* value, const ir::Region& place);
  Interval ofIterations(ir::Op& loop, const ir::Region& place);
  void assumeWithin(const Interval& interval, ir::Type type);

  ir::Op& launch_;
  const analysis::Linearizer& linearizer_;
  ir::Builder host_;
  ir::Cloner hoisted_;
  ir::Value* assumptions_;
  bool areInformative_ = true;
  std::map<std::pair<const ir::Value*, const ir::Region*>, Interval> known_;
};

/// Emits, in front of the launch, a host boolean that is true only if all the conditions hold.
ir::Value* emitTest(ir::Op& launch, const std::vector<analysis::Condition>& conditions);

}  // namespace unweave::rewrite
