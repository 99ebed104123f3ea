#include "cuda/Backend.h"

#include <fmt/core.h>

#include <mutex>
#include <set>

#include "cuda/run/Nvrtc.h"
#include "cuda/run/Stream.h"

namespace unweave::cuda {

void requireDriver() { Driver::get(); }

runtime::DevicePtr streamOn(int ordinal, uintptr_t stream) {
  return std::make_shared<Stream>(Gpu::get(ordinal), stream);
}

// The default stream waits for the own stream of every thread.
uintptr_t streamOfAnyThread(uintptr_t stream) { return stream == kPerThreadStream ? kLegacyStream : stream; }

void keepForGraphs(std::shared_ptr<const void> resource) {
  static std::mutex mutex;
  static auto* kept = new std::set<std::shared_ptr<const void>>;
  std::scoped_lock lock(mutex);
  kept->insert(std::move(resource));
}

std::string describeTarget() {
  const Gpu& gpu = Gpu::get(0);
  return fmt::format("{}, sm_{}, driver for CUDA {}, NVRTC {}", gpu.model, gpu.architecture,
                     gpu.driver.version().text(), probeNvrtc(gpu));
}

}  // namespace unweave::cuda
