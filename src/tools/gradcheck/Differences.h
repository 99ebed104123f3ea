#pragma once

#include "tools/gradcheck/FlatFunction.h"

namespace unweave::tools::gradcheck {

/// The derivative of one output along a direction, as far as its values tell.
struct Slope {
  enum class Kind : uint8_t {
    Clear,
    Faint,   ///< Smooth, and too near zero to tell its size.
    Kink,    ///< Or a jump, or the edge of where it is finite.
    Absent,  ///< The output is not finite.
  };

  Kind kind = Kind::Absent;
  double value = 0;
  double margin = 0;  ///< The derivative is no further from the value than this.

  bool isSmooth() const { return kind == Kind::Clear || kind == Kind::Faint; }
  bool admits(double derivative) const { return !isSmooth() || std::fabs(derivative - value) <= margin; }
};

/// One for each output. `values` are those at the point, and no element of the direction is much larger than its own.
std::vector<Slope> centralDifferences(const FlatFunction& function, const Numbers& point, const Numbers& values,
                                      const Numbers& direction);

}  // namespace unweave::tools::gradcheck
