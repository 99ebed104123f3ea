#pragma once

#include <unordered_set>

#include "analysis/index/IndexExpr.h"

namespace unweave::analysis {

/// Whether the host, given the operands of a kernel's operation, gets the result that every thread would.
bool canRunOnHost(const ir::Op& op);

/// The values that the host can compute before a launch, and which are therefore the same throughout it.
class Invariants {
 public:
  explicit Invariants(const ir::Op& launch);

  bool contains(const ir::Value* value) const { return !kernel_.defines(value) || computed_.contains(value); }
  /// Of a value that divides by one of them.
  std::optional<Division> divisionOf(const ir::Value* value) const;
  /// Affine expressions with them as the sizes, in which the `closed` values are digits. This must outlive it.
  Indices affineIndices(std::unordered_set<const ir::Value*> closed = {}) const;

 private:
  const ir::Region& kernel_;
  std::unordered_set<const ir::Value*> computed_;
};

}  // namespace unweave::analysis
