#pragma once

#include "autodiff/Autodiff.h"

namespace unweave::autodiff {

/// Rewrites the atomic maxima, minima and products of floats that depend on the inputs, so that only additions carry
/// derivatives. This may add launches. Those whose memory is read before they are all done are left, to be refused.
void rewriteAtomicUpdates(ir::Function& entry, const Parameters& inputs);

}  // namespace unweave::autodiff
