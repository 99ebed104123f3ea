// Reports on a call without running it.
#pragma once

#include "driver/arguments/Call.h"

namespace unweave::tools {

Plan explain(const driver::Call& call, const std::optional<Names>& wrt);

std::string listing(const driver::Call& call, const ListingOptions& options);

}  // namespace unweave::tools
