#pragma once

#include "autodiff/residuals/SavedValues.h"

namespace unweave::autodiff {

/// Gives `mode` the backward function of a host program, with what goes with it. Its log must be listed already.
/// `saved` has an item for each launch. Returns the forward function if that keeps buffers, in which case it needs them
/// all.
ForwardFunction reverseHostProgram(const ir::Function& entry, const Request& request, const LaunchPass& finishLaunch,
                                   std::vector<SavedValues>& saved, ReverseMode& mode);

}  // namespace unweave::autodiff
