// What becomes of a value when each maximum m is replaced by m + c, with a c of its own.
#pragma once

#include "autodiff/shift/Polynomial.h"

namespace unweave::autodiff {

struct Weight {
  enum class Kind : uint8_t {
    Unset,   ///< It is undefined, or not yet known.
    Zero,    ///< It is 0, and so may count as having any factor.
    Plain,   ///< It stays as it is.
    Offset,  ///< It grows by the sum of each rate times its c.
    Factor,  ///< It is multiplied by the exponential of that sum.
    Lost     ///< It changes in some other way. The maxima in `rates` are to blame.
  };
  using Rates = std::map<ir::Value*, Polynomial>;

  Weight(Kind kind = Kind::Plain) : kind(kind) {}
  /// Plain, if there are no rates.
  Weight(Kind kind, Rates rates);
  static Weight ofMaximum(ir::Value* root) { return {Kind::Offset, {{root, 1}}}; }

  bool is(Kind other) const { return kind == other; }
  bool isPlain() const { return kind <= Kind::Plain; }
  bool operator==(const Weight&) const = default;

  /// Lost, by the fault of all its maxima, unless it is plain.
  Weight lost() const;
  /// Lost, by the fault of the maxima that are unwanted, or that have an unwanted symbol in their rate.
  Weight without(const std::function<bool(ir::Value*)>& isUnwanted) const;

  Kind kind;
  Rates rates;  ///< By the root of each maximum. None is zero.
};

/// a + scale * b
Weight::Rates addScaled(Weight::Rates a, const Weight::Rates& b, const Polynomial& scale);

/// That of a value which may be either.
Weight either(const Weight& a, const Weight& b);

/// That of the result of arithmetic, from those of the operands.
Weight weightOfResult(const ir::Op& op, const std::vector<Weight>& operands);

/// The natural logarithm of the base, if it is an exponential.
std::optional<double> rateOfExponential(const ir::Op& op);

}  // namespace unweave::autodiff
