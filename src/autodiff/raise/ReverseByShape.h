#pragma once

#include "autodiff/Autodiff.h"

namespace unweave::autodiff {

/// As reverseMode. An entry that was a single launch until raiseSections gave it two versions is still differentiated
/// as one, so that its backward function takes no more than it did.
ReverseMode reverseByShape(const ir::Function& entry, const Request& request, const LaunchPass& finishLaunch);

}  // namespace unweave::autodiff
