#pragma once

#include <unordered_map>

#include "analysis/index/Interval.h"

namespace unweave::analysis {

/// What is known of each integer whatever the launch: from types, constants, CUDA's limits and `nsw`. It ignores
/// branches, so it holds wherever the value is used.
class ConstantBounds {
 public:
  using Map = std::unordered_map<const ir::Value*, Interval>;

  /// `given` says what is known of parameters.
  explicit ConstantBounds(Map given = {}) : known_(std::move(given)) {}

  Interval of(const ir::Value* value) const;
  bool isNonNegative(const ir::Value* value) const { return of(value).low >= 0; }
  /// Whether signed arithmetic gives the result of an `add`, `sub` or `mul` without overflow.
  bool fitsSigned(const ir::Op& op) const;

 private:
  Interval compute(const ir::Value* value) const;

  mutable Map known_;
  mutable unsigned depth_ = 0;
};

/// Whether it gives the index of the thread or of its block, or how many there are.
bool isCoordinate(const ir::Op& op);
/// The operand of a launch that gives the size along which a coordinate runs, or which it is.
unsigned extentOperandOf(const ir::Op& coordinate);
/// The values of such an operand in any launch that runs a thread.
Interval limitsOfExtent(unsigned operand);

}  // namespace unweave::analysis
