#include "driver/execute/HostMemory.h"

#include <fmt/core.h>

#include "driver/arguments/Buffers.h"

namespace unweave::driver {
namespace {

/// The system hands out more than it has, and ends the process when that is touched. Asking takes a while.
constexpr size_t LeastCheckedBytes = 256 << 20;

uint64_t offsetOf(uint64_t address, const runtime::Buffer& buffer) {
  return address - reinterpret_cast<uintptr_t>(buffer.data);
}

}  // namespace

bool isTooLarge(const runtime::Device& device, size_t bytes) {
  return device.isHost() && bytes >= LeastCheckedBytes && bytes > device.freeMemory();
}

std::string labelOf(const runtime::Buffer& buffer) {
  return buffer.name.empty() ? "the buffer" : fmt::format("'{}'", buffer.name);
}

void failAt(const ir::Op& op, std::string cause, std::string remedy) {
  throw ir::Error(ir::ErrorKind::Launch, ir::Diagnostic{op.location, std::move(cause), std::move(remedy)});
}

Slot HostMemory::allocate(const ir::Op& op, int64_t bytes) {
  runtime::Buffer buffer{nullptr, static_cast<size_t>(bytes), op.result()->name,
                         static_cast<size_t>(std::max<int64_t>(op.attributes.stride, 1))};
  if (bytes < 0) failAt(op, fmt::format("the size of {} is negative: {} bytes", labelOf(buffer), bytes));
  bool isOnHost = op.hasFlag(ir::flag::OnHost);
  const runtime::Device& device = isOnHost ? *runtime::host() : device_;
  std::shared_ptr<std::byte> memory;
  try {
    if (isTooLarge(device, buffer.bytes)) throw std::bad_alloc();
    memory = device.allocate(bytes);
  } catch (const std::bad_alloc&) {
    failAt(op, fmt::format("out of memory: {} needs {} bytes, and {} are free", labelOf(buffer), bytes,
                           device.freeMemory()));
  }
  buffer.data = memory.get();
  if (op.hasFlag(ir::flag::Zeroed)) device.zero(buffer.data, bytes);
  Slot start{pointerTo(buffer), ++count_, isOnHost};
  live_.emplace(start.bits, Allocation{start, std::move(memory)});
  return start;
}

void HostMemory::free(const ir::Op& op, const Slot& pointer) {
  if (pointer.bits == 0) return;
  if (pointer.allocation == 0 && pointer.buffer.data) {
    failAt(op, fmt::format("this frees {}, which belongs to the caller", labelOf(pointer.buffer)),
           "free only what the entry allocates; after swapping pointers, free the original");
  }
  if (isFreed(pointer)) failAt(op, fmt::format("{} is freed twice", labelOf(pointer.buffer)));
  if (live_.erase(pointer.bits) == 0) failAt(op, "this frees an address at which no allocation starts");
}

std::byte* HostMemory::reach(const ir::Op& op, std::string_view verb, const Slot& pointer, int64_t bytes) const {
  const runtime::Buffer& buffer = pointer.buffer;
  uint64_t offset = offsetOf(pointer.bits, buffer);
  bool isInside = bytes >= 0 && offset <= buffer.bytes && static_cast<uint64_t>(bytes) <= buffer.bytes - offset;
  if (bytes == 0 || (isInside && !isFreed(pointer))) return reinterpret_cast<std::byte*>(pointer.bits);

  std::string problem = bytes < 0          ? ", which is a negative size"
                        : !buffer.data     ? " through a pointer that is null, or into no buffer"
                        : isFreed(pointer) ? fmt::format(" of {}, which has been freed", labelOf(buffer))
                                           : fmt::format(" from byte {} of {}, which has {} bytes",
                                                         static_cast<int64_t>(offset), labelOf(buffer), buffer.bytes);
  failAt(op, fmt::format("the host {} {} bytes{}", verb, bytes, problem));
}

bool HostMemory::isFreed(const Slot& pointer) const {
  if (pointer.allocation == 0) return false;
  auto found = live_.find(reinterpret_cast<uintptr_t>(pointer.buffer.data));
  return found == live_.end() || found->second.start.allocation != pointer.allocation;
}

Slot HostMemory::pointerAt(uint64_t address) const {
  // An address may stand just past its buffer, unless another starts there.
  Slot found;
  auto consider = [&](const Slot& start) {
    uint64_t offset = offsetOf(address, start.buffer);
    if (offset < start.buffer.bytes || (offset == start.buffer.bytes && !found.buffer.data)) found = start;
  };
  if (auto after = live_.upper_bound(address); after != live_.begin()) consider(std::prev(after)->second.start);
  for (const runtime::Argument& argument : arguments_) consider({argument});
  found.bits = address;
  return found;
}

std::vector<runtime::Buffer> HostMemory::buffers() const {
  std::vector<runtime::Buffer> all;
  for (const runtime::Argument& argument : arguments_)
    if (argument.buffer.data) all.push_back(argument.buffer);
  for (const auto& [address, allocation] : live_) all.push_back(allocation.start.buffer);
  return all;
}

}  // namespace unweave::driver
