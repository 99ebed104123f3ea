// A device-side assertion would ruin the context that the backend shares with the caller's other libraries. A thread
// that fails leaves a report and returns instead.
#pragma once

#include "ir/IR.h"

namespace unweave::cuda {

/// Zeros before the launch.
struct FailureReport {
  uint32_t site;  ///< Counted from 1.
  std::array<uint32_t, 3> block, thread;
};

/// Has the first thread to reach a `fail` fill in the report that a new, last parameter points to. Returns what to say
/// of each site. A kernel that has none is left as it is.
std::vector<ir::Diagnostic> reportFailures(ir::Function& kernel);

void throwIfFailed(const FailureReport& report, const std::vector<ir::Diagnostic>& sites);

}  // namespace unweave::cuda
