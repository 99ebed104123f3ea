#pragma once

#include "autodiff/host/Footprints.h"
#include "autodiff/host/LaunchGradient.h"

namespace unweave::autodiff {

using LaunchGradients = std::unordered_map<const ir::Op*, LaunchGradient>;

/// Of the launches that write to a shadowed object. `saved` has an item for each launch.
LaunchGradients differentiateLaunches(const PrimalProgram& program, const LaunchPass& finish,
                                      std::vector<SavedValues>& saved);

struct RerunPlan {
  BufferLiveness needs;
  Objects rebuilt;         ///< The objects whose contents are ever needed.
  Objects results;         ///< The arguments that the way forward writes, if it is to run in the entry's place.
  Objects resultsInPlace;  ///< Those of them that nothing reads, which need no memory of their own.
  Footprints footprints;
};

/// Works out what the sweep needs, and deletes from the program's kernels what a rerun must not or need not do.
RerunPlan planReruns(const PrimalProgram& program, const LaunchGradients& gradients);

}  // namespace unweave::autodiff
