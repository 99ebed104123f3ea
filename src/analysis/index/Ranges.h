#pragma once

#include <set>

#include "analysis/control/Loops.h"
#include "analysis/index/Formulas.h"
#include "analysis/index/Guards.h"
#include "analysis/index/LinearForm.h"

namespace unweave::analysis {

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

/// Finds out under which conditions the integers of a kernel are small. Unlike LaunchBounds, which leaves every
/// question to the launch, it settles what it can at compile time, keeps the conditions of each value apart, and offers
/// only those that hold when the arguments are small and positive.
class Ranges {
 public:
  explicit Ranges(ir::Op& launch);

  /// What it takes for `value`, as a signed integer, to lie from `least` to `most` in the threads that are at `place`.
  std::optional<Conditions> within(ir::Value* value, const ir::Region& place, double least, double most);

  /// Without those that others imply.
  std::vector<Condition> strongestOf(const Conditions& conditions);

  bool isInvariant(const ir::Value* value) const { return linearizer_.isInvariant(value); }

 private:
  struct Range {
    const Formula *low, *high;
    Conditions conditions;
  };
  using MaybeRange = std::optional<Range>;

  Range of(ir::Value* value, const ir::Region& place);
  Range guarded(Range range, const Guard& guard, const ir::Region& place);
  MaybeRange unguarded(ir::Value* value, const ir::Region& place);
  MaybeRange ofArithmetic(const ir::Op& op, const ir::Region& place);
  MaybeRange ofDivision(const ir::Op& op, const ir::Region& place);
  MaybeRange ofArgument(ir::Carried carried);
  MaybeRange ofCounter(const LoopLimit& limit);
  Range ofStep(const Induction& induction);
  Range ofCoordinate(const ir::Op& op);
  Range ofSize(ir::Value* value);
  Range ofType(ir::Type type);

  /// With the conditions of both `a` and `b`.
  static Range between(const Formula* low, const Formula* high, const Range& a, const Range& b);
  Range exactly(double value);
  Range either(const Range& a, const Range& b);
  Range sum(const Range& a, const Range& b);
  Range product(const Range& a, const Range& b);

  /// These add to the conditions of the range, unless the claim is not usually true.
  static bool requireAtLeast(Range& range, double least);
  static bool requireAtMost(Range& range, double most);
  static MaybeRange withoutWrap(Range range, ir::Type type);
  bool implies(const Condition& a, const Condition& b);

  ir::Op& launch_;
  Linearizer linearizer_;
  Formulas formulas_;
  std::map<std::pair<const ir::Value*, const ir::Region*>, Range> known_;
  unsigned depth_ = 0;
};

}  // namespace unweave::analysis
