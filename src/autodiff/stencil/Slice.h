#pragma once

#include <unordered_set>

#include "ir/IR.h"

namespace unweave::autodiff::stencil {

/// The part of a region that some of its values and effects depend on, through operands and branches. It does not
/// follow values round a loop.
class Slice {
 public:
  explicit Slice(const ir::Region& region) : region_(&region) {}

  /// Adds an operation and what decides whether it runs, but not its operands.
  void addPlace(const ir::Op& op);
  void addValue(const ir::Value* value);
  void addEffect(const ir::Op& op);

  bool contains(const ir::Op& op) const { return ops_.contains(&op); }
  bool contains(const ir::Value* value) const { return values_.contains(value); }
  /// In program order.
  std::vector<ir::Op*> ops() const;

 private:
  void mark(const ir::Op* op);
  void followPending();

  const ir::Region* region_;
  std::unordered_set<const ir::Op*> ops_;
  std::unordered_set<const ir::Value*> values_;
  std::vector<const ir::Value*> pending_;
};

/// The operations of the region that compute a value, operands first, if all of them are pure.
std::optional<std::vector<const ir::Op*>> arithmeticOf(const ir::Value* value, const ir::Region& region);

}  // namespace unweave::autodiff::stencil
