// Whether threads that exchange values agree on another value.
#pragma once

#include "analysis/control/Uniformity.h"
#include "autodiff/raise/OwnSlopes.h"
#include "autodiff/shift/Maxima.h"

namespace unweave::autodiff {

class Lanes {
 public:
  Lanes(const ir::Region& kernel, const Maxima& maxima)
      : kernel_(kernel), uniformity_(kernel.function()), maxima_(maxima), ownSlopes_(floatsWithOwnSlopes(kernel)) {}

  /// Whether `value` and its derivative are the same in all the threads that `exchange` may connect. That is a
  /// shuffle, a reduction, a scan, or an access to memory, which connects the whole block.
  bool agreeOn(ir::Value* value, const ir::Op& exchange) const;

  bool isUniform(const ir::Value* value) const { return uniformity_.isUniform(value); }
  const analysis::Uniformity& uniformity() const { return uniformity_; }

 private:
  const ir::Region& kernel_;
  analysis::Uniformity uniformity_;
  const Maxima& maxima_;
  ValueSet ownSlopes_;
};

}  // namespace unweave::autodiff
