#pragma once

#include <algorithm>
#include <unordered_set>

#include "ir/IR.h"

namespace unweave::analysis {

/// A backward slice: the part of a region that some of its values and operations depend on, through operands, branches,
/// loops and tapes. A branch, a loop or a tape brings in only the results that are asked for. Memory is not followed.
class Slice {
 public:
  explicit Slice(const ir::Region& region) : region_(&region) {}

  void add(const ir::Value* value);
  void add(const ir::Op& op);
  /// Adds an operation and what decides whether it runs, but not its operands.
  void addPlace(const ir::Op& op);
  /// Calls `visit` once on each operation of the slice, and on those that it adds. That is how to follow memory.
  template <class Visit>
  void extend(Visit&& visit) {
    for (size_t next = 0; next < added_.size();) visit(*added_[next++]);
  }

  bool contains(const ir::Op& op) const { return ops_.contains(&op); }
  bool contains(const ir::Value* value) const { return values_.contains(value); }
  template <class Predicate>
  bool containsResultOf(Predicate&& wanted) const {
    return std::ranges::any_of(values_, [&](const ir::Value* value) { return value->op() && wanted(*value->op()); });
  }
  /// In program order.
  std::vector<ir::Op*> ops() const;

 private:
  void mark(const ir::Op& op);
  void followPending();

  const ir::Region* region_;
  std::unordered_set<const ir::Op*> ops_;
  std::vector<const ir::Op*> added_;
  std::unordered_set<const ir::Value*> values_;
  std::vector<const ir::Value*> pending_;
};

/// The push that feeds a pop, or null.
ir::Op* pushFor(const ir::Op& pop);

/// What a value directly follows from, apart from the conditions of branches and loops.
ir::Values sourcesOf(const ir::Value* value);

/// The values from outside an operation that it, or anything nested in it, uses.
ir::Values valuesUsedBy(const ir::Op& op);

/// Some values, and all that `next` leads to from them: a slice along edges of the caller's choice.
template <class Next>
std::unordered_set<const ir::Value*> closureOf(ir::Values pending, Next&& next) {
  std::unordered_set<const ir::Value*> seen;
  while (!pending.empty()) {
    ir::Value* value = pending.back();
    pending.pop_back();
    if (seen.insert(value).second) std::ranges::copy(next(value), std::back_inserter(pending));
  }
  return seen;
}

/// The operations of the region that compute a value, operands first, if they are all pure and at most `most`.
std::optional<std::vector<ir::Op*>> arithmeticOf(const ir::Value* value, const ir::Region& region,
                                                 size_t most = SIZE_MAX);

}  // namespace unweave::analysis
