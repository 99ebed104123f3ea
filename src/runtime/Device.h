#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace unweave::runtime {

/// Where buffers live, and a queue of work on them. Work takes effect in the order in which it was asked for, but on a
/// GPU perhaps after the call has returned. Only `read` waits.
class Device {
 public:
  virtual ~Device() = default;

  /// Such as "cuda:0", and empty for the host. Queues with one name share their memory.
  virtual const std::string& name() const = 0;
  /// The CUDA stream, if it is one.
  virtual uintptr_t stream() const { return 0; }
  bool isHost() const { return name().empty(); }
  /// Whether work is being recorded in a CUDA graph, which may run it later any number of times.
  virtual bool isCapturing() const { return false; }

  /// Uninitialised, aligned to 256 bytes and never null. It is reused only after the work queued before its release.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) const = 0;
  virtual void fill(std::byte* data, uint8_t value, size_t bytes) const = 0;
  void zero(std::byte* data, size_t bytes) const { fill(data, 0, bytes); }
  /// The ranges may overlap.
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) const = 0;
  virtual void write(std::byte* to, const void* fromHost, size_t bytes) const = 0;
  virtual void read(void* toHost, const std::byte* from, size_t bytes) const = 0;
  /// Puts later work behind what another queue of the same name holds now.
  virtual void follow(const Device& other) const = 0;

  /// The bytes that could be allocated now.
  virtual size_t freeMemory() const = 0;
  /// The value of a cudaDeviceAttr, if it is known. The host describes a small GPU, the same on every machine.
  virtual std::optional<int> attribute(int which) const = 0;

  template <class T>
  T read(const std::byte* from) const {
    T value{};
    read(static_cast<void*>(&value), from, sizeof value);
    return value;
  }
};

using DevicePtr = std::shared_ptr<const Device>;

/// The memory of the CPU backend and of the interpreter.
const DevicePtr& host();

}  // namespace unweave::runtime
