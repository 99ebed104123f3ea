#include "cuda/Gpu.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

namespace unweave::cuda {
namespace {

constexpr std::array kDriverFiles = {"libcuda.so.1"};
/// The pool holds on to this share of the GPU's memory at most, since other allocators cannot take it back.
constexpr size_t kPooledFraction = 8;

api::Address addressOf(const std::byte* data) { return reinterpret_cast<api::Address>(data); }

Driver loadDriver() {
  Driver driver{SharedLibrary("the NVIDIA driver", "UNWEAVE_CUDA_DRIVER", kDriverFiles,
                              "use the backend 'cpu', or install a driver for CUDA 12 or later")};
  if (api::Status status = driver.cuInit.unchecked(0)) driver.fail("cuInit", status);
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
  static const auto* driver = new Driver(loadDriver());
  return *driver;
}

void Driver::fail(const char* function, Status status) const {
  const char *name = nullptr, *meaning = nullptr;
  if (cuGetErrorName.unchecked(status, &name) != 0 || cuGetErrorString.unchecked(status, &meaning) != 0)
    launchError(fmt::format("the CUDA driver's {} failed with the unknown error {}", function, status));
  launchError(fmt::format("the CUDA driver's {} failed with {}: {}", function, name, meaning));
}

const Gpu& Gpu::get(int ordinal) {
  static std::mutex mutex;
  static auto* gpus = new std::map<int, Gpu>;
  std::scoped_lock lock(mutex);
  auto found = gpus->find(ordinal);
  return (found != gpus->end() ? found : gpus->emplace(ordinal, open(ordinal)).first)->second;
}

Gpu::Current::Current(const Gpu& gpu) : driver_(gpu.driver) { driver_.cuCtxPushCurrent(gpu.context); }

Gpu::Current::~Current() {
  api::Handle popped = nullptr;
  driver_.cuCtxPopCurrent.unchecked(&popped);
}

Stream::Stream(const Gpu& gpu, uintptr_t handle) : gpu_(gpu), handle_(reinterpret_cast<api::Handle>(handle)) {}

std::shared_ptr<std::byte> Stream::allocate(size_t bytes) const {
  api::Address address = 0;
  Gpu::Current(gpu_)->cuMemAllocFromPoolAsync(&address, std::max<size_t>(bytes, 1), gpu_.pool, handle_);
  return {reinterpret_cast<std::byte*>(address), [&gpu = gpu_, stream = handle_](const std::byte* data) {
            gpu.quietly([&](const Driver& driver) { driver.cuMemFreeAsync.unchecked(addressOf(data), stream); });
          }};
}

void Stream::fill(std::byte* data, uint8_t value, size_t bytes) const {
  if (bytes != 0) Gpu::Current(gpu_)->cuMemsetD8Async(addressOf(data), value, bytes, handle_);
}

void Stream::copy(std::byte* to, const std::byte* from, size_t bytes) const {
  if (bytes != 0) Gpu::Current(gpu_)->cuMemcpyDtoDAsync(addressOf(to), addressOf(from), bytes, handle_);
}

// The driver has taken a copy of pageable memory by the time that it returns.
void Stream::write(std::byte* to, const void* fromHost, size_t bytes) const {
  if (bytes != 0) Gpu::Current(gpu_)->cuMemcpyHtoDAsync(addressOf(to), fromHost, bytes, handle_);
}

void Stream::read(void* toHost, const std::byte* from, size_t bytes) const {
  if (bytes == 0) return;
  Gpu::Current driver(gpu_);
  driver->cuMemcpyDtoHAsync(toHost, addressOf(from), bytes, handle_);
  driver->cuStreamSynchronize(handle_);
}

size_t Stream::freeMemory() const {
  size_t free = 0, total = 0;
  Gpu::Current(gpu_)->cuMemGetInfo(&free, &total);
  return free;
}

std::optional<int> Stream::attribute(int which) const {
  int value = 0;
  return gpu_.driver.cuDeviceGetAttribute.unchecked(&value, which, gpu_.device) == 0 ? std::optional(value)
                                                                                     : std::nullopt;
}

void Stream::follow(const Device& other) const {
  api::Handle earlier = dynamic_cast<const Stream&>(other).handle_, created = nullptr;
  if (earlier == handle_) return;
  Gpu::Current driver(gpu_);
  driver->cuEventCreate(&created, api::kEventWithoutTiming);
  std::unique_ptr<void, api::Status (*)(api::Handle)> event(created, driver->cuEventDestroy.unchecked);
  driver->cuEventRecord(event.get(), earlier);
  driver->cuStreamWaitEvent(handle_, event.get(), 0);
}

}  // namespace unweave::cuda
