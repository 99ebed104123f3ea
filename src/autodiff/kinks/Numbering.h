#pragma once

#include <unordered_map>

#include "analysis/memory/PointsTo.h"

namespace unweave::autodiff {

/// Value numbering. Two values share a number if they are computed in the same way, wherever they stand, or are loaded
/// from the same address with no write in between. An operation's number is above those of its operands.
class Numbering {
 public:
  Numbering(const ir::Function& function, const analysis::PointsTo& pointsTo);

  /// 0 for a value that is newer than the numbering.
  size_t of(const ir::Value* value) const;

 private:
  using Recipe = std::vector<size_t>;

  void number(const ir::Region& region);
  void numberArguments(ir::Op& loop);
  void noteWrite(const ir::Op& op);
  size_t take(const ir::Value* value);
  Recipe recipeOf(const ir::Op& op);

  const analysis::PointsTo& pointsTo_;
  std::unordered_map<const ir::Value*, size_t> numbers_, writesTo_;
  std::map<Recipe, size_t> recipes_;
};

}  // namespace unweave::autodiff
