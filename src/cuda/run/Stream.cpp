#include "cuda/run/Stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

namespace unweave::cuda {
namespace {

/// A graph gets a node for each byte that the host writes.
constexpr size_t kMostCapturedBytes = 64;

api::Address addressOf(const std::byte* data) { return reinterpret_cast<api::Address>(data); }

/// Unlike a std::thread::id, it is never given to another thread.
uint64_t thisThread() {
  static std::atomic<uint64_t> count = 0;
  thread_local const uint64_t number = ++count;
  return number;
}

/// The driver's only error for a valid stream is that the default stream is part of another's capture.
bool isPartOfCapture(const Driver& driver, api::Handle stream) {
  int state = 0;
  api::Status status = driver.cuStreamIsCapturing.unchecked(stream, &state);
  return status == 0 ? state != 0 : status == api::kImplicitCapture;
}

/// Memory that was dropped during a capture. A graph may free only what a graph has allocated.
class PostponedReleases {
 public:
  static PostponedReleases& get() {
    static auto* releases = new PostponedReleases;
    return *releases;
  }

  void add(const Stream& stream, api::Address address) {
    std::scoped_lock lock(mutex_);
    releases_.emplace_back(stream, address);
  }

  std::vector<std::pair<Stream, api::Address>> take() {
    std::scoped_lock lock(mutex_);
    return std::exchange(releases_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<std::pair<Stream, api::Address>> releases_;
};

}  // namespace

Stream::Stream(const Gpu& gpu, uintptr_t handle)
    : gpu_(gpu), handle_(handle == kLegacyStream ? 0 : handle), thread_(thisThread()) {}

// No handle names another thread's own stream. The default stream stands in, as the two always wait for each other.
api::Handle Stream::handle() const {
  return handle_ == kPerThreadStream && thread_ != thisThread() ? nullptr : reinterpret_cast<api::Handle>(handle_);
}

bool Stream::isCapturing() const {
  Gpu::Current current(gpu_);
  return isPartOfCapture(gpu_.driver, handle());
}

void Stream::refuseCapture(std::string_view cause, const std::string& remedy, ir::Location location) const {
  if (isCapturing())
    launchError(fmt::format("a CUDA graph cannot hold this call, because {}", cause), remedy, location);
}

std::shared_ptr<std::byte> Stream::allocate(size_t bytes) const {
  bytes = std::max<size_t>(bytes, 1);
  bool isOfGraph = isCapturing();
  for (const auto& [stream, address] : PostponedReleases::get().take()) stream.release(address, false);
  api::Address address = 0;
  if (gpu_.pool) {
    Gpu::Current(gpu_)->cuMemAllocFromPoolAsync(&address, bytes, gpu_.pool, handle());
  } else {
    refuseCapture("it needs scratch memory, and this GPU has no memory pools", "make the call outside the graph");
    Gpu::Current(gpu_)->cuMemAlloc(&address, bytes);
  }
  return {reinterpret_cast<std::byte*>(address),
          [stream = *this, isOfGraph](const std::byte* data) { stream.release(addressOf(data), isOfGraph); }};
}

void Stream::release(api::Address address, bool isOfGraph) const noexcept {
  gpu_.quietly([&](const Driver& driver) {
    if (!isOfGraph && isPartOfCapture(driver, handle())) {
      PostponedReleases::get().add(*this, address);
    } else if (gpu_.pool) {
      driver.cuMemFreeAsync.unchecked(address, handle());
    } else {
      driver.cuStreamSynchronize.unchecked(handle());
      driver.cuMemFree.unchecked(address);
    }
  });
}

void Stream::fill(std::byte* data, uint8_t value, size_t bytes) const {
  if (bytes != 0) Gpu::Current(gpu_)->cuMemsetD8Async(addressOf(data), value, bytes, handle());
}

void Stream::copy(std::byte* to, const std::byte* from, size_t bytes) const {
  size_t distance = std::max(addressOf(to), addressOf(from)) - std::min(addressOf(to), addressOf(from));
  if (bytes == 0 || distance == 0) return;
  if (distance >= bytes) return Gpu::Current(gpu_)->cuMemcpyDtoDAsync(addressOf(to), addressOf(from), bytes, handle());
  // The driver copies only between ranges that are apart.
  std::shared_ptr<std::byte> scratch = allocate(bytes);
  copy(scratch.get(), from, bytes);
  copy(to, scratch.get(), bytes);
}

// The driver has taken a copy of pageable memory by the time that it returns. A graph would read it at each replay.
void Stream::write(std::byte* to, const void* fromHost, size_t bytes) const {
  if (bytes == 0) return;
  if (bytes <= kMostCapturedBytes && isCapturing()) {
    for (size_t i = 0; i < bytes; ++i) fill(to + i, static_cast<const uint8_t*>(fromHost)[i], 1);
    return;
  }
  refuseCapture("it copies an array from the host", "compute that array in a kernel, or pass it as an argument");
  Gpu::Current(gpu_)->cuMemcpyHtoDAsync(addressOf(to), fromHost, bytes, handle());
}

void Stream::read(void* toHost, const std::byte* from, size_t bytes) const {
  if (bytes == 0) return;
  refuseCapture("the host waits for a value from the GPU",
                "make the call outside the graph; a scalar can instead be given as a number, and left out of wrt");
  Gpu::Current driver(gpu_);
  driver->cuMemcpyDtoHAsync(toHost, addressOf(from), bytes, handle());
  driver->cuStreamSynchronize(handle());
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
  const auto& earlier = dynamic_cast<const Stream&>(other);
  if (earlier.handle() == handle()) return;
  earlier.refuseCapture("work on another stream would have to wait for it",
                        "use one stream for the captured calls and for those that they follow");
  Gpu::Current driver(gpu_);
  // A graph cannot depend on work outside it, so that work has to be over before any replay.
  if (isCapturing()) return driver->cuStreamSynchronize(earlier.handle());
  api::Handle created = nullptr;
  driver->cuEventCreate(&created, api::kEventWithoutTiming);
  std::unique_ptr<void, api::Status (*)(api::Handle)> event(created, driver->cuEventDestroy.unchecked);
  driver->cuEventRecord(event.get(), earlier.handle());
  driver->cuStreamWaitEvent(handle(), event.get(), 0);
}

}  // namespace unweave::cuda
