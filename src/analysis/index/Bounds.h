#pragma once

#include "analysis/control/Loops.h"
#include "analysis/index/ConstantBounds.h"
#include "analysis/index/Formulas.h"
#include "analysis/index/Guards.h"
#include "analysis/index/Invariants.h"

namespace unweave::analysis {

/// Holds a signed integer, provided that the conditions do. It may be empty if no thread computes the integer.
struct Range {
  const Formula *low, *high;
  Conditions conditions;
};

/// Bounds the integers of a kernel by formulas in the sizes of its launch. `place` is a region, and a range holds in
/// the threads that get there.
class Bounds {
 public:
  /// The launches for which the conditions should be true.
  enum class Sizes : uint8_t {
    Any,    ///< As many as can be. A size may be negative, and any condition will do that can hold at all.
    Usual,  ///< Those with small, positive sizes. No range is better than one with a condition that they would fail.
  };

  Bounds(ir::Op& launch, Sizes sizes) : launch_(launch), sizes_(sizes), invariants_(launch) {}

  Range of(ir::Value* value, const ir::Region& place);
  /// Without a digit, it is 1.
  Range of(Atom digit, const ir::Region& place);
  /// Of their sum, which does not wrap.
  Range of(const std::vector<Term>& terms, const ir::Region& place);

  /// What it takes for the value to lie from `least` to `most`.
  std::optional<Conditions> within(ir::Value* value, const ir::Region& place, double least, double most);
  /// What it takes for one of Indices::stepsOf not to wrap.
  std::optional<Conditions> whenExact(ir::Value* step, const ir::Region& place);

  /// Whether all that was asked about so far is made from coordinates, sizes and the counters of loops with a limit, by
  /// sums, multiples, divisions by a size, minima and maxima.
  bool areQuasiAffine() const { return areQuasiAffine_; }

  Formulas& formulas() { return formulas_; }
  const Invariants& invariants() const { return invariants_; }

 private:
  using MaybeRange = std::optional<Range>;

  bool isQuasiAffine(const ir::Value* value) const;
  Range guarded(Range range, const Guard& guard, const ir::Region& place);
  MaybeRange unguarded(ir::Value* value, const ir::Region& place);
  MaybeRange ofInvariant(ir::Value* value, const ir::Region& place);
  MaybeRange ofArithmetic(const ir::Op& op, const ir::Region& place);
  MaybeRange ofDivision(const ir::Op& op, const ir::Region& place);
  MaybeRange ofArgument(ir::Carried carried, const ir::Region& place);
  MaybeRange ofCounter(const LoopLimit& limit, const ir::Region& place);
  MaybeRange ofIterations(ir::Op& loop, const ir::Region& place);
  Range ofStep(const Induction& induction, const ir::Region& place);
  Range ofCoordinate(const ir::Op& op);
  Range ofType(ir::Type type);
  Range ofUnknown(const ir::Value* value);

  Range exactly(double value);
  Range either(const Range& a, const Range& b);
  Range sum(const Range& a, const Range& b);
  Range product(const Range& a, const Range& b);

  /// These add to the conditions of the range, unless the claim is not worth testing.
  bool requireAtLeast(Range& range, double least) const;
  bool requireAtMost(Range& range, double most) const;
  MaybeRange withoutWrap(Range range, ir::Type type) const;

  ir::Op& launch_;
  Sizes sizes_;
  Invariants invariants_;
  ConstantBounds constants_;
  Formulas formulas_;
  std::map<std::pair<const ir::Value*, const ir::Region*>, Range> known_;
  unsigned depth_ = 0;
  bool areQuasiAffine_ = true;
};

}  // namespace unweave::analysis
