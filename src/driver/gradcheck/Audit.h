#pragma once

#include "driver/gradcheck/Backward.h"
#include "driver/gradcheck/Trial.h"

namespace unweave::driver::gradcheck {

/// Adds to the report how a hand-written backward pass compares with the reverse mode of the trial's reference, or else
/// its hazards. `entry` runs in its own precision.
void audit(const Backward& backward, const Evaluator& entry, Trial& trial, const GradcheckOptions& options,
           GradcheckReport& report);

}  // namespace unweave::driver::gradcheck
