// Where the derivative of a value goes, as far as it stays in registers.
#pragma once

#include <unordered_set>

#include "ir/IR.h"

namespace unweave::autodiff {

struct Reach {
  std::unordered_set<const ir::Value*> values;  ///< With the one that it starts from.
  std::vector<const ir::Op*> users;             ///< The pure operations among their users that pass it on.
  std::vector<const ir::Op*> writes;
  bool goesFurther = false;  ///< Into an integer, or too far to follow.
};

Reach reachOf(const ir::Value* value);

/// That a value is of any use only if `condition` has this truth.
struct Guard {
  ir::Value* condition;
  bool truth;
  bool operator==(const Guard&) const = default;
};

/// From the branches around a value, and from the branches and selects through which alone it is used.
std::vector<Guard> guardsOf(const ir::Value* value);

}  // namespace unweave::autodiff
