#include "driver/arguments/LaunchLimits.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/Errors.h"
#include "ir/Limits.h"

namespace unweave::driver {
namespace {

using Extents = std::array<int64_t, 3>;

constexpr int64_t SharedBytesOfEveryDevice = 48 << 10;
constexpr int MaxSharedMemoryPerBlockOptin = 97;  // a cudaDeviceAttr

struct Launch {
  [[noreturn]] void refuse(const std::string& cause, const std::string& remedy = "") const {
    std::string message = fmt::format("cannot launch '{}': {}", kernel, cause);
    if (!location) launchError(message, remedy);
    throw ir::Error(ir::ErrorKind::Launch, ir::Diagnostic{location, message, remedy});
  }

  void checkExtents(std::string_view what, const Extents& extents, int64_t least, const Extents& most) const {
    for (size_t axis = 0; axis < 3; ++axis) {
      if (extents[axis] >= least && extents[axis] <= most[axis]) continue;
      refuse(fmt::format("the {}'s size along {} is {}{}, and must be from {} to {}", what, "xyz"[axis],
                         extents[axis] < 0 ? "negative, " : "", extents[axis], least, most[axis]));
    }
  }

  std::string_view kernel;
  ir::Location location;
};

}  // namespace

void checkShape(std::string_view kernel, const LaunchShape& shape, ir::Location location) {
  Launch launch{kernel, location};
  launch.checkExtents("grid", shape.grid, 0, ir::kLargestGrid);
  launch.checkExtents("block", shape.block, isEmpty(shape) ? 0 : 1, ir::kLargestBlock);
  auto [x, y, z] = shape.block;
  if (x * y * z > ir::kMostThreadsInBlock) {
    launch.refuse(fmt::format("a block of {} x {} x {} has {} threads, and the limit is {}", x, y, z, x * y * z,
                              ir::kMostThreadsInBlock),
                  "use smaller blocks, and more of them");
  }
  if (shape.sharedBytes < 0) launch.refuse(fmt::format("the size of shared memory is negative, {}", shape.sharedBytes));
}

void checkLaunchBounds(std::string_view kernel, const LaunchShape& shape, ir::LaunchLimits limits) {
  auto [x, y, z] = shape.block;
  if (limits.mostThreads != 0 && x * y * z > limits.mostThreads)
    Launch{kernel}.refuse(
        fmt::format("the block has more than the {} threads of its __launch_bounds__", limits.mostThreads));
}

LaunchShape withinLimits(LaunchShape shape) {
  int64_t threadsLeft = ir::kMostThreadsInBlock;
  for (size_t axis = 0; axis < 3; ++axis) {
    shape.grid[axis] = std::clamp<int64_t>(shape.grid[axis], 1, ir::kLargestGrid[axis]);
    shape.block[axis] = std::clamp<int64_t>(shape.block[axis], 1, std::min(ir::kLargestBlock[axis], threadsLeft));
    threadsLeft /= shape.block[axis];
  }
  shape.sharedBytes = std::max<int64_t>(shape.sharedBytes, 0);
  return shape;
}

void checkSharedMemory(std::string_view kernel, int64_t staticBytes, int64_t dynamicBytes,
                       const runtime::Device& device) {
  if (dynamicBytes <= SharedBytesOfEveryDevice - staticBytes) return;
  int64_t most = device.attribute(MaxSharedMemoryPerBlockOptin).value_or(SharedBytesOfEveryDevice);
  if (dynamicBytes <= most - staticBytes) return;
  launchError(
      fmt::format("cannot launch '{}': it asks for {} static and {} dynamic bytes of shared memory, and the "
                  "limit is {} in all, on {}",
                  kernel, staticBytes, dynamicBytes, most, device.isHost() ? "the CPU" : device.name()));
}

}  // namespace unweave::driver
