#pragma once

#include "autodiff/host/Footprints.h"
#include "autodiff/host/LaunchGradient.h"

namespace unweave::autodiff {

using LaunchGradients = std::unordered_map<const ir::Op*, LaunchGradient>;

/// Of the launches that write to a shadowed object.
LaunchGradients differentiateLaunches(const PrimalProgram& program, const LaunchPass& finish);

struct RerunPlan {
  BufferLiveness needs;
  Objects rebuilt;  ///< The objects whose contents are ever needed.
  Objects results;  ///< The arguments whose last contents it hands back.
  Footprints footprints;
};

/// Works out what the sweep needs, and deletes from the program's kernels what a rerun must not or need not do.
RerunPlan planReruns(const PrimalProgram& program, const LaunchGradients& gradients);

}  // namespace unweave::autodiff
