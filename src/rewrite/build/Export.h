// Passes values through branches and loops.
#pragma once

#include <unordered_map>

#include "ir/Builder.h"

namespace unweave::rewrite {

/// A value that `to` can see, which is `value` in the threads that ran `from`, and `otherwise` in the others. Each
/// branch on the way gets a result for it and each loop a carried value, unless it has one already.
ir::Value* passOut(const ir::Region& from, const ir::Region& to, ir::Value* value, ir::Value* otherwise);

/// The same, from where the value is defined. It is undefined in the threads that did not compute it.
ir::Value* visibleIn(const ir::Region& region, ir::Value* value);

/// After `value` has been moved into a branch, passes it out to the users that stayed behind.
void exportFrom(const ir::Region& branch, ir::Value* value, ir::Value* otherwise);

/// Values of one type that travel beside others, through the selects, branches and loops that choose those.
class Companions {
 public:
  /// Gives the companion of one choice. It may emit that at the builder, and may call ofChosen.
  using OfChoice = std::function<ir::Value*(const ir::Builder&, ir::Value*)>;

  /// Null unless the value is chosen in such a way.
  ir::Value* ofChosen(const ir::Value* value, ir::Type type, const OfChoice& ofChoice);

 private:
  std::unordered_map<const ir::Value*, ir::Value*> known_;
};

}  // namespace unweave::rewrite
