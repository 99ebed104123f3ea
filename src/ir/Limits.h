// What CUDA fixes for every device.
#pragma once

#include <array>
#include <cstdint>

namespace unweave::ir {

constexpr int kWarpSize = 32;

/// Along x, y and z.
constexpr std::array<int64_t, 3> kLargestGrid = {INT32_MAX, 65535, 65535}, kLargestBlock = {1024, 1024, 64};
constexpr int64_t kMostThreadsInBlock = 1024;

}  // namespace unweave::ir
