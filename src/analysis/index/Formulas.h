// Formulas in the sizes of a launch, with enough known about each to settle most comparisons at compile time.
#pragma once

#include <deque>
#include <map>

#include "ir/IR.h"

namespace unweave::analysis {

/// A constant, a size, or an `fadd`, `fmul`, `fdiv`, `fmin` or `fmax` of two formulas.
struct Formula {
  double least, most;  ///< Whatever the sizes.
  double usual;        ///< When all sizes are small. Infinite if it only stands for not knowing.
  ir::Value* size = nullptr;
  ir::Opcode opcode = ir::Opcode::SToF;
  const Formula *x = nullptr, *y = nullptr;
  size_t id = 0;

  bool isConstant() const { return !size && !x; }
};

/// Makes and owns formulas. Equal ones are one object.
class Formulas {
 public:
  using Ref = const Formula*;

  Ref constant(double value) { return intern({value, value, value}); }
  /// The end of a type's range, which is true of a value but says nothing about what it is likely to be.
  Ref extreme(double value);
  /// An integer that the host can compute, and that the caller knows to lie between `least` and `most`.
  Ref size(ir::Value* value, double least, double most);

  Ref add(Ref x, Ref y);
  Ref add(Ref x, double y) { return add(x, constant(y)); }
  Ref multiply(Ref x, Ref y);
  Ref negate(Ref x) { return multiply(x, constant(-1)); }
  /// max(x, 0) / max(y, 1), not rounded.
  Ref divide(Ref x, Ref y);
  Ref min(Ref x, Ref y);
  Ref max(Ref x, Ref y);

  /// A number that x - y never exceeds.
  double excess(Ref x, Ref y);

 private:
  Ref intern(Formula formula);
  Ref combine(ir::Opcode opcode, Ref x, Ref y, double least, double most, double usual);
  double excessByParts(Ref x, Ref y);

  std::deque<Formula> formulas_;
  std::map<std::tuple<double, double, double, ir::Value*, ir::Opcode, Ref, Ref>, Ref> interned_;
  std::map<std::pair<Ref, Ref>, double> excesses_;
};

}  // namespace unweave::analysis
