#pragma once

#include <unordered_set>

#include "ir/IR.h"

namespace unweave::analysis {

/// That `value` is below or above `limit`, as a branch or a loop around some place has checked.
struct Guard {
  ir::Value* value;
  ir::Value* limit;
  bool isUpper;
  bool isStrict;
  bool isSigned;
};

/// The upper limit that a condition with this truth sets, if it is one comparison of the order of two integers.
std::optional<Guard> orderIn(const ir::Value* condition, bool truth);

/// Each comparison gives a guard for both its sides.
std::vector<Guard> guardsAround(const ir::Region& place);
/// The values that those guards limit.
std::unordered_set<const ir::Value*> guardedAt(const ir::Region& place);

}  // namespace unweave::analysis
