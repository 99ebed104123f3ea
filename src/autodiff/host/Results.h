#pragma once

#include "autodiff/host/PrimalProgram.h"

namespace unweave::autodiff {

/// The arguments that the program writes, if the backward function should compute them: see ReverseMode::results.
/// Otherwise none. The sweep needs the objects in `rebuilt`.
Objects chooseResults(const PrimalProgram& program, const Objects& rebuilt);

}  // namespace unweave::autodiff
