#include "driver/arguments/Placement.h"

#include <fmt/core.h>

#include <charconv>

#include "cuda/Backend.h"
#include "driver/Errors.h"

namespace unweave::driver {
namespace {

std::optional<int> ordinalOf(std::string_view device) {
  constexpr std::string_view Prefix = "cuda:";
  if (!device.starts_with(Prefix)) return std::nullopt;
  int ordinal = 0;
  const char* last = std::to_address(device.end());
  auto [end, problem] = std::from_chars(std::to_address(device.begin()) + Prefix.size(), last, ordinal);
  return problem == std::errc() && end == last ? std::optional(ordinal) : std::nullopt;
}

std::string whereIs(const std::string& device) {
  return device.empty() ? "in the host's memory" : "on the device " + device;
}

}  // namespace

void Placement::add(const Array& array, const Receiver& receiver, std::optional<Backend> backend) {
  auto refuse = [&](const std::string& conflict, const std::string& remedy) {
    argumentError(fmt::format("{} was given an array {}, but {}", receiver(), whereIs(array.device), conflict), remedy);
  };
  bool isOnHost = array.device.empty();
  if (!isOnHost && !ordinalOf(array.device))
    refuse("unweave runs only on the CPU and on CUDA devices", "copy the array to the host's memory");
  if (backend && isOnHost == (*backend == Backend::Cuda)) {
    refuse(isOnHost ? "the backend is 'cuda'" : "the backend runs on the CPU",
           "move the array, or leave the backend out so that it follows the arrays");
  }
  if (device_ && *device_ != array.device) {
    refuse(fmt::format("that for {} is {}", device_->empty() ? "an earlier parameter" : first_, whereIs(*device_)),
           "put all the arrays of a call on one device");
  }
  if (isStreamFixed_ && stream_ != array.stream)
    refuse(fmt::format("on another stream than that for {}", first_), "make one stream current in both libraries");
  if (!isOnHost && !isStreamFixed_) first_ = receiver();
  device_ = array.device;
  stream_ = array.stream;
  isStreamFixed_ = !isOnHost;
}

Placement Placement::withAnyStream() const {
  Placement later = *this;
  later.isStreamFixed_ = false;
  return later;
}

Backend Placement::backend(std::optional<Backend> wanted) const {
  return wanted.value_or(device_ && !device_->empty() ? Backend::Cuda : Backend::Cpu);
}

runtime::DevicePtr Placement::open(Backend backend) const {
  return backend == Backend::Cuda ? openStream(device_.value_or("cuda:0"), stream_) : runtime::host();
}

runtime::DevicePtr openStream(const std::string& device, uintptr_t stream) {
  auto ordinal = ordinalOf(device);
  if (!ordinal) argumentError(fmt::format("an array {} has no CUDA stream", whereIs(device)));
  return cuda::streamOn(*ordinal, stream);
}

void awaitOnStream(const Array& array, uintptr_t stream) {
  openStream(array.device, stream)->follow(*openStream(array.device, cuda::streamOfAnyThread(array.stream)));
}

}  // namespace unweave::driver
