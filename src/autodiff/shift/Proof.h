// The proof that maxima cancel: a weight for each value, and none for any output.
#pragma once

#include "autodiff/shift/Lanes.h"
#include "autodiff/shift/Uses.h"
#include "autodiff/shift/Weight.h"

namespace unweave::autodiff {

/// A sum may start out beside a value that is no maximum, as in `m = x[0]; s = 1`. It then lacks the factor
/// exp(rate * (m - start)), which is 1, and which has a derivative once m has none.
struct HiddenFactor {
  ir::Value* start;
  Polynomial rate;
};

struct Proof {
  const Weight& weightOf(const ir::Value* value) const;

  std::unordered_map<const ir::Value*, Weight> weights;  ///< Those that are not plain.
  std::map<Use, std::vector<HiddenFactor>> hiddenFactors;
};

/// Removes maxima until the rest can be shown to leave no trace in `outputs`, the arrays that outlive the kernel.
/// Nothing if that leaves none, or takes too long. It may add loads that nothing uses.
std::optional<Proof> proveCancellation(const ir::Region& kernel, const Addresses& addresses, const ir::Values& outputs,
                                       Maxima& maxima, const Lanes& lanes);

}  // namespace unweave::autodiff
