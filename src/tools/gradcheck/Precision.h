#pragma once

#include <algorithm>
#include <cmath>

#include "ir/Type.h"

namespace unweave::tools::gradcheck {

/// What may be asked of a program that runs in one precision. All are relative.
struct Precision {
  double epsilon;
  double tolerance;   ///< Of a derivative.
  double sharpness;   ///< A difference quotient that is less certain than this has met a kink.
  double resolution;  ///< A smooth slope with a wider margin than this confirms nothing.
  double firstStep;
  double stepRatio;
  double transposition;  ///< The tolerance of a sum over reverse mode against the same sum over forward mode.
};

inline Precision precisionOf(ir::Type type) {
  double epsilon = std::ldexp(1.0, -static_cast<int>(ir::fractionBits(type)));
  if (type == ir::Type::F64) return {epsilon, 1e-6, 1e-4, 1e-2, 1e-4, 10, 1e-9};
  double tolerance = std::max(1e-3, 8 * epsilon);
  return {epsilon, tolerance, 10 * tolerance, 0.1, type == ir::Type::F32 ? 0x1p-5 : 0x1p-2, 3, tolerance};
}

}  // namespace unweave::tools::gradcheck
