#pragma once

#include "autodiff/Autodiff.h"

namespace unweave::autodiff {

/// Gives `mode` the backward function of a host program, with what goes with it. Its recording must be there already.
void reverseHostProgram(const ir::Function& entry, const Request& request, const LaunchPass& finishLaunch,
                        ReverseMode& mode);

}  // namespace unweave::autodiff
