// Zeroing a gradient whose size is not known, in the elements that a kernel reads.
#pragma once

#include "ir/Builder.h"

namespace unweave::autodiff::schedule {

/// Whether these are loads of floats, and which elements they read does not depend on the contents of any memory.
bool areFixedReads(const ir::Op& launch, const std::vector<ir::Op*>& loads);

/// Puts a launch at `host` that stores zero to the gradient of each element that these fixed reads of `buffer` load.
void emitClearing(const ir::Builder& host, const ir::Op& launch, const std::vector<ir::Op*>& loads, ir::Value* buffer,
                  ir::Value* gradient);

}  // namespace unweave::autodiff::schedule
