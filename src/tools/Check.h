#pragma once

#include "driver/arguments/Call.h"
#include "tools/SourceText.h"

namespace unweave::tools {

/// Looks for hazards in a call and, if it has none and `wrt` is given, in both its derivatives. They run on copies.
std::vector<Finding> findHazards(const driver::Call& call, const SourceText& source, const CheckOptions& options);

}  // namespace unweave::tools
