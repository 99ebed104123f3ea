#pragma once

#include <cstddef>
#include <filesystem>

namespace unweave::runtime {

/// The bytes that this process could still use without swapping, within `ulimit -v` and `-d` and the limits of its
/// control groups. `root` holds /proc and /sys.
size_t availableMemory(const std::filesystem::path& root = "/");

}  // namespace unweave::runtime
