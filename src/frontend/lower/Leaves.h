// The scalars that make up a C++ type.
#pragma once

#include "frontend/Frontend.h"

namespace unweave::frontend {

struct Leaf {
  std::string name;
  uint64_t offset;
  ir::Type type;
  ir::Layout target;  ///< Of what a pointer points to.
};

/// As Entry describes them.
std::vector<Leaf> leavesOf(const SourceType& parameter);

/// The layout of `type`, or of its innermost element if it is an array.
ir::Layout elementLayout(const SourceType& type);

}  // namespace unweave::frontend
