#pragma once

#include <limits>
#include <map>

#include "ir/IR.h"

namespace unweave::transform {

/// What a call's arrays tell about the entry's pointers.
struct Aliasing {
  static constexpr unsigned Null = std::numeric_limits<unsigned>::max();

  /// For each parameter, the first that was given the same array, or Null. A scalar has itself.
  std::vector<unsigned> bufferOf;
  /// For the parameters whose type does not say what the array holds.
  std::map<unsigned, ir::Layout> layouts;

  bool operator==(const Aliasing&) const = default;
};

/// Leaves one parameter in use for each buffer, so that all are distinct, and turns null pointers into constants. An
/// access that can only be through a null parameter becomes a failure that names it.
void specializeOnAliasing(ir::Function& entry, const Aliasing& aliasing);

}  // namespace unweave::transform
