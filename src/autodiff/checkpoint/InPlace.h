#pragma once

#include "autodiff/checkpoint/TapedLoops.h"

namespace unweave::autodiff::checkpoint {

/// Most loops that update a buffer in place visit each element once, and can then be run again without their writes.
/// That depends on the arguments, so where it would spare an undo log the host tests it, and chooses between two
/// launches.
struct Versions {
  std::vector<InPlaceUpdate> updates;  ///< What holds in the original launch.
  ir::Op* fallback = nullptr;          ///< A copy, for when it does not.
};
Versions versionOnInPlaceUpdates(ir::Op& launch);

}  // namespace unweave::autodiff::checkpoint
