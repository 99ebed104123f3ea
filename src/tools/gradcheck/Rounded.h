#pragma once

#include "tools/gradcheck/Trial.h"
#include "unweave/Gradcheck.h"

namespace unweave::tools::gradcheck {

/// A derivative that is computed with the rounding of the entry's own precision.
///
/// No fixed tolerance fits it: a sum that cancels is mostly noise, and next to a kink rounding picks the side. So an
/// element that is off is measured against how much it changes when the point moves by a few units in the last place.
/// A wrong formula does not change with that.
class Rounded {
 public:
  using Compute = std::function<Numbers(const Numbers& point)>;

  /// `space` is that of the results. `tolerance` is relative.
  Rounded(const Trial& trial, const Space& space, ir::Type precision, double tolerance, Compute compute);

  const Numbers& result() const { return result_; }
  /// Counts one variable's elements. Their names in the report start with `prefix`.
  void compare(Comparison& comparison, const Variable& variable, const Numbers& expected, const std::string& prefix);

 private:
  /// Widens `spread_` by one more sample. False if there have been enough.
  bool sample();
  /// The noise that any element of a variable may have, as far as the samples show.
  double sharedNoise(const Variable& variable) const;

  const Trial& trial_;
  const Space& space_;
  ir::Type precision_;
  double tolerance_;
  Compute compute_;
  Numbers result_;
  Numbers repeated_;  ///< At the very same point. Empty until it is needed.
  Numbers spread_;
  unsigned sampleCount_ = 0;
};

}  // namespace unweave::tools::gradcheck
