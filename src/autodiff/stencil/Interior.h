#pragma once

#include "analysis/control/Slice.h"
#include "autodiff/stencil/Box.h"

namespace unweave::autodiff::stencil {

/// Copies a kernel as it runs away from its borders, where clamps and guards go their usual way, and unrolls its loops.
/// Returns the edges within which the copy is right, or nothing if a loop is too long or its length is not known.
///
/// `thread` holds the coordinate along each axis. Only the tests in `steering` may add edges. `values` maps whatever
/// else is known.
std::optional<Edges> copyInterior(const ir::Region& kernel, const ir::Builder& at, const std::vector<Axis>& axes,
                                  const ir::Values& thread, const analysis::Slice& steering, ir::Cloner values);

}  // namespace unweave::autodiff::stencil
