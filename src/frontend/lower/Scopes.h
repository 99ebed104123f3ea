// Helps with building nested regions from code in which any value may be used wherever it is sure to have been
// computed.
#pragma once

#include <unordered_map>

#include "ir/Builder.h"

namespace unweave::frontend {

/// Passes values out of the regions that define them, when they turn out to be needed there.
class Exports {
 public:
  /// `value` as seen from `region`. An `if` on the way yields undef from its other branch, and a loop carries it in a
  /// slot that starts as undef.
  ir::Value* visibleIn(const ir::Region& region, ir::Value* value);

 private:
  std::unordered_map<const ir::Value*, ir::Value*> exported_;
};

/// The opposite of a condition: for a comparison of integers, the opposite comparison.
ir::Value* negate(const ir::Builder& builder, ir::Value* condition);

/// A select, or something simpler if either value is a constant Bool.
ir::Value* choose(const ir::Builder& builder, ir::Value* condition, ir::Value* ifTrue, ir::Value* ifFalse);

/// Erases what was built in case it was needed: unused pure operations and results, and `exit` markers that no barrier
/// or collective follows.
void sweep(ir::Region& kernel);

}  // namespace unweave::frontend
