#pragma once

#include <memory>

#include "cuda/run/Api.h"
#include "cuda/run/SharedLibrary.h"

namespace unweave::cuda {

/// Of CUDA.
struct Version {
  int major = 0, minor = 0;

  std::string text() const { return std::to_string(major) + "." + std::to_string(minor); }
  auto operator<=>(const Version&) const = default;
};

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
  Version version() const;

  SharedLibrary library;
  UNWEAVE_DRIVER_FUNCTIONS(UNWEAVE_LOAD_FUNCTION)
};

/// One GPU, with the primary context that PyTorch and the CUDA runtime use too. It lasts as long as the process.
struct Gpu {
  static const Gpu& get(int ordinal);

  /// Makes the context current for a while, and then the caller's again. Meanwhile the thread's capture mode is
  /// relaxed. Otherwise loading a kernel, or using a stream that no graph is captured from, would spoil any capture
  /// under way.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();
    const Driver* operator->() const { return &driver_; }

   private:
    const Driver& driver_;
    int captureMode_ = api::kRelaxedCapture;
  };

  /// Calls `release` with the context current, ignoring errors: the driver may already have shut down.
  template <class Release>
  void quietly(Release&& release) const noexcept {
    try {
      Current current(*this);
      release(driver);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  /// Loads what NVRTC made, until the result is dropped.
  std::shared_ptr<void> loadModule(const std::string& image) const;

  const Driver& driver;
  std::string name;      ///< Such as "cuda:0".
  std::string model;     ///< What the maker calls it.
  int architecture = 0;  ///< 90 for compute capability 9.0.
  int mostSharedBytes = 0;
  int device = 0;
  api::Handle context = nullptr;
  api::Handle pool = nullptr;  ///< Null if the GPU has no memory pools.
};

}  // namespace unweave::cuda
