#pragma once

#include "tools/gradcheck/FlatFunction.h"

namespace unweave::tools::gradcheck {

/// The point at which derivatives are compared, with random vectors to compare them along. Those can be held exactly by
/// the arguments' own types, so that every precision is asked the same question.
struct Trial {
  Trial(const FlatFunction& reference, uint64_t seed);

  /// The direction, with zeros in the place of all other inputs.
  Numbers along(const Variable& input) const;
  /// Has zeros for the outputs that are not finite.
  Numbers drawCotangent();
  /// The point, moved by a few units in the last place of `precision`. Numbers 2n and 2n + 1 go opposite ways.
  Numbers jitteredPoint(ir::Type precision, unsigned number) const;

  const FlatFunction& reference;
  Random random;
  Numbers point;
  Numbers values;     ///< Of the reference, at the point.
  Numbers direction;  ///< Each element is about as large as that of the point, and not zero unless that is not finite.
  Numbers cotangent;
  Numbers gradient;  ///< Of the reference, for that cotangent.
};

}  // namespace unweave::tools::gradcheck
