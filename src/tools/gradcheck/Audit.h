#pragma once

#include "tools/gradcheck/Backward.h"
#include "tools/gradcheck/Trial.h"

namespace unweave::tools::gradcheck {

/// Adds to the report how a hand-written backward pass compares with the reverse mode of the trial's reference, or else
/// its hazards. `entry` runs in its own precision.
void audit(const Backward& backward, const FlatFunction& entry, Trial& trial, const GradcheckOptions& options,
           GradcheckReport& report);

}  // namespace unweave::tools::gradcheck
