#pragma once

#include <unordered_set>

#include "ir/IR.h"

namespace unweave::autodiff {

/// The floats that follow from a custom rule. Threads that agree on one of them may still differ in its derivative.
std::unordered_set<const ir::Value*> floatsWithOwnSlopes(const ir::Region& kernel);

}  // namespace unweave::autodiff
