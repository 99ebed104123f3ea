// The limits of a launch. They are those of a GPU of compute capability 8.0, on every backend, except that a GPU
// has its own limit of shared memory.
#pragma once

#include <string_view>

#include "ir/Diagnostic.h"
#include "ir/SourceType.h"
#include "runtime/Device.h"
#include "unweave/Entry.h"

namespace unweave::driver {

inline bool isEmpty(const LaunchShape& shape) { return shape.grid[0] == 0 || shape.grid[1] == 0 || shape.grid[2] == 0; }

/// Throws a launch error for a negative size, or for a grid or a block that is past a limit.
void checkShape(std::string_view kernel, const LaunchShape& shape, ir::Location location = {});

/// The same for the shared memory that the source asks for. A derivative may use more.
void checkSharedMemory(std::string_view kernel, int64_t staticBytes, int64_t dynamicBytes,
                       const runtime::Device& device);

/// The same for the kernel's own __launch_bounds__.
void checkLaunchBounds(std::string_view kernel, const LaunchShape& shape, ir::LaunchLimits limits);

/// A shape near this one that may be launched.
LaunchShape withinLimits(LaunchShape shape);

}  // namespace unweave::driver
