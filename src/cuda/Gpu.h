#pragma once

#include "cuda/Api.h"
#include "cuda/SharedLibrary.h"
#include "runtime/Device.h"

namespace unweave::cuda {

/// Every failure is a launch error that has the driver's name for it.
struct Driver {
  using Self = Driver;
  using Status = api::Status;
  using Handle = api::Handle;
  using Address = api::Address;
  using PoolProperties = api::PoolProperties;

  /// Loads and initialises the driver at the first call that can.
  static const Driver& get();
  [[noreturn]] void fail(const char* function, Status status) const;

  SharedLibrary library;
  UNWEAVE_DRIVER_FUNCTIONS(UNWEAVE_LOAD_FUNCTION)
};

/// One GPU, with the primary context that PyTorch and the CUDA runtime use too. It lasts as long as the process.
struct Gpu {
  static const Gpu& get(int ordinal);

  /// Makes the context current for a while, and then the caller's again.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();
    const Driver* operator->() const { return &driver_; }

   private:
    const Driver& driver_;
  };

  /// Calls `release` with the context current, ignoring errors: the driver may already have shut down.
  template <class Release>
  void quietly(Release&& release) const noexcept {
    if (driver.cuCtxPushCurrent.unchecked(context) != 0) return;
    release(driver);
    api::Handle popped = nullptr;
    driver.cuCtxPopCurrent.unchecked(&popped);
  }

  const Driver& driver;
  std::string name;      ///< Such as "cuda:0".
  std::string model;     ///< What the maker calls it.
  int architecture = 0;  ///< 90 for compute capability 9.0.
  int mostSharedBytes = 0;
  int device = 0;
  api::Handle context = nullptr;
  api::Handle pool = nullptr;
};

/// A stream of the caller's, which must outlive what is allocated on it.
class Stream final : public runtime::Device {
 public:
  Stream(const Gpu& gpu, uintptr_t handle);

  const Gpu& gpu() const { return gpu_; }
  api::Handle handle() const { return handle_; }

  const std::string& name() const override { return gpu_.name; }
  uintptr_t stream() const override { return reinterpret_cast<uintptr_t>(handle_); }
  std::shared_ptr<std::byte> allocate(size_t bytes) const override;
  void fill(std::byte* data, uint8_t value, size_t bytes) const override;
  void copy(std::byte* to, const std::byte* from, size_t bytes) const override;
  void write(std::byte* to, const void* fromHost, size_t bytes) const override;
  void read(void* toHost, const std::byte* from, size_t bytes) const override;
  void follow(const Device& other) const override;
  size_t freeMemory() const override;
  std::optional<int> attribute(int which) const override;

 private:
  const Gpu& gpu_;
  api::Handle handle_;
};

}  // namespace unweave::cuda
