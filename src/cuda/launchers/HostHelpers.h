#pragma once

#include <span>

#include "cuda/print/DeviceHelpers.h"

namespace unweave::cuda {

/// The helpers that launchers call. Each stands after those that it needs.
std::span<const Helper> hostHelpers();

}  // namespace unweave::cuda
