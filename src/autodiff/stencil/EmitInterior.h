#pragma once

#include "analysis/control/Slice.h"
#include "autodiff/stencil/Box.h"

namespace unweave::autodiff::stencil {

/// The writes of a thread that the thread at one offset from it takes over.
struct Handover {
  /// Gradients at addresses that follow from the coordinates alone. Those that meet in one thread become one.
  std::vector<ir::Op*> additions;
  /// These stay as they are.
  std::vector<ir::Op*> others;
  /// All of those, and what they need apart from the addresses of the additions.
  analysis::Slice slice;
};

/// What the threads of a kernel's interior hand over.
struct Stencil {
  const ir::Region& interior;
  const ir::Values& thread;  ///< The coordinates that it uses.
  std::map<Offset, Handover> handovers;

  /// The least and the greatest offset along each axis, counting that of no distance.
  std::pair<Offset, Offset> reach() const;
};

/// Fills an empty kernel, in which each thread makes the writes that those in `box` hand to it. It reads with plain
/// loads, and marks its additions as exclusive, which the caller must check. Returns the region that runs where all
/// the neighbours are in the box.
const ir::Region& emitInterior(const ir::Region& kernel, const std::vector<Axis>& axes, const Stencil& stencil,
                               const Box& box);

}  // namespace unweave::autodiff::stencil
