#pragma once

#include "driver/Call.h"
#include "driver/SourceText.h"

namespace unweave::driver {

/// Looks for hazards in a call and, if it has none and `wrt` is given, in both its derivatives. They run on copies.
std::vector<Finding> findHazards(const Call& call, const SourceText& source, const CheckOptions& options);

}  // namespace unweave::driver
