#pragma once

#include "cuda/run/Gpu.h"
#include "ir/Diagnostic.h"
#include "runtime/Device.h"

namespace unweave::cuda {

/// The default stream, which the driver also knows as 0, and the one that each thread has to itself.
constexpr uintptr_t kLegacyStream = 1, kPerThreadStream = 2;

/// A stream of the caller's, which must outlive what is allocated on it. While it is being captured in a graph, what a
/// replay could not repeat is a launch error, which leaves the capture valid.
class Stream final : public runtime::Device {
 public:
  Stream(const Gpu& gpu, uintptr_t handle);

  const Gpu& gpu() const { return gpu_; }
  /// What reaches this stream from the calling thread.
  api::Handle handle() const;
  /// Throws if the stream is being captured. `cause` completes "a CUDA graph cannot hold this call, because".
  void refuseCapture(std::string_view cause, const std::string& remedy, ir::Location location = {}) const;

  const std::string& name() const override { return gpu_.name; }
  uintptr_t stream() const override { return handle_; }
  bool isCapturing() const override;
  std::shared_ptr<std::byte> allocate(size_t bytes) const override;
  void fill(std::byte* data, uint8_t value, size_t bytes) const override;
  void copy(std::byte* to, const std::byte* from, size_t bytes) const override;
  void write(std::byte* to, const void* fromHost, size_t bytes) const override;
  void read(void* toHost, const std::byte* from, size_t bytes) const override;
  void follow(const Device& other) const override;
  size_t freeMemory() const override;
  std::optional<int> attribute(int which) const override;

 private:
  void release(api::Address address, bool isOfGraph) const noexcept;

  const Gpu& gpu_;
  uintptr_t handle_;
  uint64_t thread_;  ///< That which named the stream.
};

}  // namespace unweave::cuda
