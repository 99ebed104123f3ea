#pragma once

#include "tools/gradcheck/Trial.h"
#include "unweave/Gradcheck.h"

namespace unweave::tools::gradcheck {

/// Forward and reverse mode of the trial's reference, by one input, against its central differences.
/// `tangent` is the reference's, along that input.
std::array<Comparison, 2> compareWithDifferences(const Trial& trial, const Variable& input, const Numbers& tangent);

}  // namespace unweave::tools::gradcheck
