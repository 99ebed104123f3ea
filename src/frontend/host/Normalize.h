#pragma once

#include "frontend/host/HostCode.h"

namespace unweave::frontend {

/// As for a kernel, but large copies stay whole, each launch is one call, and a status becomes a failure. As far as can
/// be, local variables are values, so that no pointer is kept in memory.
void normalize(HostCode& code);

}  // namespace unweave::frontend
