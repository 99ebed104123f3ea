// What a backend is given to run a kernel.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <string_view>

namespace unweave::runtime {

class Device;

/// A whole array or allocation.
struct Buffer {
  std::byte* data = nullptr;
  size_t bytes = 0;
  std::string_view name;   ///< For messages.
  size_t elementSize = 1;  ///< For messages, which give indices.
};

struct Argument {
  uint64_t bits = 0;  ///< A scalar's bits or an address, extended with zeros.
  Buffer buffer;      ///< What a pointer points into; empty for null.

  /// How far into its buffer a pointer points.
  uint64_t offset() const { return buffer.data ? bits - reinterpret_cast<uintptr_t>(buffer.data) : 0; }
};

/// The shape has been checked against CUDA's limits, and the grid is not empty.
struct LaunchRecord {
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  size_t sharedBytes = 0;
  std::span<const Argument> arguments;  ///< One for each parameter of the kernel.
  std::span<const Buffer> reachable;    ///< Further buffers, which pointers stored in memory may lead to.
  const Device* device = nullptr;       ///< Where the buffers are. Only a GPU needs it.
};

/// Thrown by a launch that ran a `fail` with the flag `gradient`.
struct MetNan : std::exception {};

/// A compiled kernel. Several threads may launch it at once.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Returns when every thread has finished, or on a GPU once the launch is queued. A failed assertion or a lack of
  /// memory is thrown as a launch error.
  virtual void launch(const LaunchRecord& record) const = 0;
};

}  // namespace unweave::runtime
