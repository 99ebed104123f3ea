#pragma once

#include "ir/IR.h"

namespace unweave::autodiff::stencil {

/// A launch that does what another does, provided that a value of the host is true.
struct Substitute {
  ir::Op& launch;
  ir::Value* isValid;
};

/// If a simplified kernel splits its one coordinate into two or three by dividing, emits a launch in front of it that
/// has those as its axes. Its threads must be independent.
std::optional<Substitute> unflatten(ir::Op& launch);

}  // namespace unweave::autodiff::stencil
