#pragma once

#include <cmath>
#include <unordered_map>

#include "ir/IR.h"

namespace unweave::cuda {

/// Of an integer, as a signed number; of a Bool, 0 and 1. A float whose interval is not finite may also be a NaN.
struct Interval {
  double low = -HUGE_VAL, high = HUGE_VAL;

  bool isFinite() const { return std::isfinite(low) && std::isfinite(high); }
  bool isExactly(double number) const { return low == number && high == number; }
};

/// What is known of each number at compile time, from types, constants and CUDA's limits. It ignores branches.
class Intervals {
 public:
  using Map = std::unordered_map<const ir::Value*, Interval>;

  /// `given` says what is known of parameters.
  explicit Intervals(const ir::Function& function, Map given = {});

  Interval of(const ir::Value* value) const;
  bool isNonNegative(const ir::Value* value) const { return of(value).low >= 0; }
  /// Whether signed arithmetic gives the result of an `add`, `sub` or `mul` without overflow.
  bool fitsSigned(const ir::Op& op) const;

 private:
  Interval compute(const ir::Op& op) const;
  Interval ofInteger(const ir::Op& op) const;
  Interval ofSeparable(const ir::Op& op) const;

  Map known_;
};

}  // namespace unweave::cuda
