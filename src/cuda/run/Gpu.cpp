#include "cuda/run/Gpu.h"

#include <fmt/core.h>

#include <array>
#include <map>
#include <mutex>

namespace unweave::cuda {
namespace {

/// The pool holds on to this share of the GPU's memory at most, since other allocators cannot take it back.
constexpr size_t kPooledFraction = 8;

std::unique_ptr<const Driver> loadDriver() {
  std::string problem;
  auto library = SharedLibrary::open(fileNamedBy("UNWEAVE_CUDA_DRIVER").value_or("libcuda.so.1"), problem);
  if (!library) {
    launchError(
        "the backend 'cuda' needs the NVIDIA driver, which cannot be loaded: " + problem,
        "use the backend 'cpu', or install a driver for CUDA 12 or later, or set UNWEAVE_CUDA_DRIVER to its path");
  }
  std::unique_ptr<const Driver> driver(new Driver{*library});
  driver->cuInit(0);
  return driver;
}

Gpu open(int ordinal) {
  const Driver& driver = Driver::get();
  int device = 0;
  driver.cuDeviceGet(&device, ordinal);
  auto attribute = [&](int which) {
    int value = 0;
    driver.cuDeviceGetAttribute(&value, which, device);
    return value;
  };
  std::array<char, 256> model = {};
  driver.cuDeviceGetName(model.data(), model.size(), device);
  Gpu gpu{.driver = driver,
          .name = fmt::format("cuda:{}", ordinal),
          .model = model.data(),
          .architecture = 10 * attribute(api::kCapabilityMajor) + attribute(api::kCapabilityMinor),
          .mostSharedBytes = attribute(api::kMostSharedBytes),
          .device = device};
  driver.cuDevicePrimaryCtxRetain(&gpu.context, device);
  if (!attribute(api::kHasPools)) return gpu;

  Gpu::Current current(gpu);
  size_t kept = 0;
  driver.cuDeviceTotalMem(&kept, device);
  kept /= kPooledFraction;
  api::PoolProperties properties{.device = ordinal};
  driver.cuMemPoolCreate(&gpu.pool, &properties);
  driver.cuMemPoolSetAttribute(gpu.pool, api::kReleaseThreshold, &kept);
  return gpu;
}

}  // namespace

// Neither this nor a Gpu is ever destroyed, because arrays may be released while the process ends.
const Driver& Driver::get() {
  static const Driver* driver = loadDriver().release();
  return *driver;
}

void Driver::fail(const char* function, Status status) const {
  const char *name = nullptr, *meaning = nullptr;
  if (cuGetErrorName.unchecked(status, &name) != 0 || cuGetErrorString.unchecked(status, &meaning) != 0)
    launchError(fmt::format("the CUDA driver's {} failed with the unknown error {}", function, status));
  launchError(fmt::format("the CUDA driver's {} failed with {}: {}", function, name, meaning));
}

Version Driver::version() const {
  int number = 0;
  cuDriverGetVersion(&number);
  return {number / 1000, number % 1000 / 10};
}

const Gpu& Gpu::get(int ordinal) {
  static std::mutex mutex;
  static auto* gpus = new std::map<int, Gpu>;
  std::scoped_lock lock(mutex);
  auto found = gpus->find(ordinal);
  return (found != gpus->end() ? found : gpus->emplace(ordinal, open(ordinal)).first)->second;
}

Gpu::Current::Current(const Gpu& gpu) : driver_(gpu.driver) {
  driver_.cuCtxPushCurrent(gpu.context);
  driver_.cuThreadExchangeStreamCaptureMode.unchecked(&captureMode_);
}

Gpu::Current::~Current() {
  driver_.cuThreadExchangeStreamCaptureMode.unchecked(&captureMode_);
  api::Handle popped = nullptr;
  driver_.cuCtxPopCurrent.unchecked(&popped);
}

std::shared_ptr<void> Gpu::loadModule(const std::string& image) const {
  api::Handle module = nullptr;
  Current(*this)->cuModuleLoadData(&module, image.c_str());
  return {module,
          [this](api::Handle loaded) { quietly([&](const Driver& api) { api.cuModuleUnload.unchecked(loaded); }); }};
}

}  // namespace unweave::cuda
