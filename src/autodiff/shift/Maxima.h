// The maxima of a kernel that are taken to cancel, and what is known about them. A minimum counts as one too.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "autodiff/shift/Addresses.h"

namespace unweave::autodiff {

using ValueSet = std::unordered_set<const ir::Value*>;

enum class Direction : uint8_t { Up, Down };

/// Up for an `fmax`, a `reduce_max` or a select of the larger of its arms, Down for their opposites, and else nothing.
std::optional<Direction> directionOf(const ir::Op& op);

/// The `reduce_min` or `reduce_max` from which a surrogate takes its derivative, or null.
const ir::Op* reductionBehind(const ir::Op& op);

/// A test such as `m == -INFINITY`: whether a maximum is still infinite. A huge number such as -FLT_MAX could move.
struct EmptinessTest {
  ir::Value* maximum;
  Direction direction;
  unsigned emptySide;  ///< 0 if the test is then true, and otherwise 1.
  bool hasSign;        ///< Otherwise it is `isinf(m)`, which also holds for a maximum that is beyond all others.
};

/// At first these are all maxima, and every value that one of them may be moved into.
class Maxima {
 public:
  Maxima(const ir::Region& kernel, const Addresses& addresses);

  bool contains(const ir::Value* value) const { return members_.contains(value); }
  /// In the order of the program.
  ir::Values all() const;
  /// Of a load that is newer than the analysis of pointers, and reads what `store` wrote.
  void addLoad(ir::Value* loaded, const ir::Op& store);
  /// Removes these, their copies, and all that they were taken from. Returns whether there were any.
  bool remove(const ir::Values& blamed);

  /// The values that a maximum is chosen from, or moved from.
  ir::Values sourcesOf(const ir::Value* value) const;
  /// The maximum that it merely repeats, or null: through a cast, a second load, or `m == -INFINITY ? 0 : m`.
  ir::Value* originalOf(const ir::Value* value) const;
  /// The first of those, which stands for them all. Any other value is its own.
  ir::Value* rootOf(ir::Value* value) const;
  /// The `reduce_min` or `reduce_max` that a maximum equals wherever its derivative is needed, or null. With
  /// `isForAll`, the maximum must also be the same in all the threads of a group.
  const ir::Op* reductionOf(const ir::Value* maximum, bool isForAll = false) const;

  /// Whether `value` is known to be at least `other`, or for Down at most.
  bool isBeyond(ir::Value* value, ir::Value* other, Direction direction) const;
  std::optional<EmptinessTest> asEmptinessTest(const ir::Value* condition) const;

 private:
  const ir::Op* accessLike(const ir::Op& load) const;
  ir::Value* earlierLoad(const ir::Op& load) const;

  const ir::Region& kernel_;
  const Addresses& addresses_;
  std::vector<ir::Op*> writes_;
  ValueSet members_;
  std::unordered_map<const ir::Op*, const ir::Op*> newLoads_;
  mutable std::unordered_map<const ir::Op*, ir::Value*> earlierLoads_;
};

/// The nearest operation before `place` that is wanted and has run whenever that does. Null if one that `stops` may
/// have run in between.
ir::Op* findEarlier(const ir::Op& place, const std::function<bool(const ir::Op&)>& wanted,
                    const std::function<bool(const ir::Op&)>& stops);

}  // namespace unweave::autodiff
