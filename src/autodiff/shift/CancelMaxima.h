#pragma once

#include "autodiff/Autodiff.h"

namespace unweave::autodiff {

/// Takes the derivative from each maximum or minimum that is proved to cancel in `outputs`, as that of a softmax does.
/// With `isForReverse`, a sum that is rescaled as its maximum grows gets a stand-in that subtracts the final maximum
/// throughout. Every value stays as it is. Run before settleKinks, and after the reductions have been raised.
void cancelMaxima(ir::Function& function, const Parameters& outputs, bool isForReverse);

}  // namespace unweave::autodiff
