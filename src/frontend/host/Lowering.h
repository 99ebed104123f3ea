#pragma once

#include "frontend/host/Sides.h"
#include "frontend/lower/Globals.h"

namespace unweave::frontend {

/// Turns normalized host code into an entry, with the kernels that it launches inside.
Entry structure(const HostCode& code, DeviceSide& device, FunctionIds& functionIds);

}  // namespace unweave::frontend
