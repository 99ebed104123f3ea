#pragma once

#include "autodiff/Autodiff.h"

namespace unweave::autodiff {

/// Turns a function that is a single launch, with no active value on the host and nothing left to log, into its
/// backward function. It must have its derivative parameters already. Returns ReverseMode::toClear.
/// It refuses nothing for lack of a derivative: the caller must have asked Activity about the whole program.
/// If it `readsBack`, the conditions in ReadBack.h must hold for every store of a state. The gradients of the
/// inputs in `toZero` are overwritten in every element, whatever the request says.
Parameters reverseLaunch(ir::Function& function, const Request& request, bool readsBack = false,
                         const Parameters& toZero = {});

}  // namespace unweave::autodiff
