#pragma once

#include <vector>

#include "ir/IR.h"

namespace unweave::check {

/// The block barriers that would keep two accesses of a kernel apart in all blocks, if they were grid-wide: one between
/// them and, in a loop, one on the way round. They come in the order of their lines.
///
/// `areInSamePhase` says that both blocks had passed equally many barriers. Then none would, whatever the text shows.
std::vector<const ir::Op*> barriersBetween(const ir::Op& a, const ir::Op& b, bool areInSamePhase);

}  // namespace unweave::check
