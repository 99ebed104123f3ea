// Outputs that have no cotangent.
#pragma once

#include "autodiff/Autodiff.h"

namespace unweave::autodiff {

/// Stops the derivative of what kernels write to a buffer that is no part of the request and that nothing reads. The
/// buffer then needs no shadow. Run it on an entry, before differentiation.
void stopUnwantedGradients(ir::Function& entry, const Request& request);

/// The others take a finished backward function, and the indices of outputs whose cotangents it only reads.

/// Has it take those for zero if they are null. It fails instead where it cannot tell whether it reads one.
void allowNullCotangents(ir::Function& backward, const Parameters& outputs);
/// Takes them for zero. That leaves their parameters unused, unless it cannot tell whether it reads one.
void dropCotangents(ir::Function& backward, const Parameters& outputs);

/// For buffers that are both inputs and outputs: takes the cotangents for zero, so that the derivatives are gradients
/// like any other, which are added to or else overwritten.
void dropCotangentsOfInputs(ir::Function& backward, const Parameters& buffers, bool overwrites);

}  // namespace unweave::autodiff
