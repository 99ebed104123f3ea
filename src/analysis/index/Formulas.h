// Formulas in the sizes of a launch, with enough known about each to settle most comparisons at compile time.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "analysis/index/Interval.h"

namespace unweave::analysis {

/// Up to here a double tells an integer from its neighbours.
constexpr double kLargestExact = 0x1p53 - 1;

/// A whole number: a constant, a size, or an `fadd`, `fmul`, `fmin`, `fmax` or rounded-down `fdiv` of two formulas.
struct Formula {
  double least, most;  ///< Whatever the sizes.
  double usual;        ///< When all sizes are small. Infinite if it only stands for not knowing.
  ir::Value* size = nullptr;
  ir::Opcode opcode = ir::Opcode::SToF;
  const Formula *x = nullptr, *y = nullptr;
  size_t id = 0;

  bool isConstant() const { return !size && !x; }
  /// Whether it is this operation of `x` and a constant.
  bool hasConstant(ir::Opcode operation) const { return opcode == operation && y->isConstant(); }
};

/// Something to test before a launch.
struct Condition {
  enum class Kind : uint8_t {
    Premise,  ///< AtLeast, of a size whose formula already takes it for granted.
    AtLeast,
    AtMost
  };

  Kind kind;
  const Formula* formula;
  double limit;

  bool operator<(const Condition& other) const {
    return std::tie(kind, formula->id, limit) < std::tie(other.kind, other.formula->id, other.limit);
  }
};
using Conditions = std::set<Condition>;

/// Makes and owns formulas. Constants move to the outside of sums and products, and equal formulas are one object.
class Formulas {
 public:
  using Ref = const Formula*;

  Ref constant(double value) { return intern({value, value, value}); }
  /// The end of a type's range, which is true of a value but says nothing about what it is likely to be.
  Ref extreme(double value);
  /// An integer that the host can compute, and that the caller knows to lie within the limits.
  Ref size(ir::Value* value, Interval limits);

  Ref add(Ref x, Ref y);
  Ref add(Ref x, double y) { return add(x, constant(y)); }
  Ref multiply(Ref x, Ref y);
  Ref negate(Ref x) { return multiply(x, constant(-1)); }
  Ref subtract(Ref x, Ref y) { return add(x, negate(y)); }
  Ref magnitude(Ref x) { return max(x, negate(x)); }
  /// max(x, 0) / max(y, 1), rounded down.
  Ref divide(Ref x, Ref y);
  Ref min(Ref x, Ref y);
  Ref max(Ref x, Ref y);

  /// A number that x - y never exceeds.
  double excess(Ref x, Ref y);
  /// Without those that others imply.
  std::vector<Condition> strongestOf(const Conditions& conditions);

 private:
  Ref intern(Formula formula);
  Ref combine(ir::Opcode opcode, Ref x, Ref y, double least, double most, double usual);
  double excessByParts(Ref x, Ref y);
  bool implies(const Condition& a, const Condition& b);

  std::deque<Formula> formulas_;
  std::map<std::tuple<double, double, double, ir::Value*, ir::Opcode, Ref, Ref>, Ref> interned_;
  std::map<std::pair<Ref, Ref>, double> excesses_;
};

}  // namespace unweave::analysis
