#pragma once

#include "autodiff/Autodiff.h"

namespace unweave::autodiff {

/// Turns a function that is a single launch, with no active value on the host and nothing left to log, into its
/// backward function. `derivatives` has the extra parameter, if any, of each of its own. Returns ReverseMode::toClear.
/// It refuses nothing for lack of a derivative: the caller must have asked Activity about the whole program.
Parameters reverseLaunch(ir::Function& function, const Request& request, ir::Values derivatives);

}  // namespace unweave::autodiff
