#include "driver/execute/GlobalStorage.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "cuda/Backend.h"
#include "driver/Errors.h"

namespace unweave::driver {
namespace {

std::byte* addressAt(const std::byte* place) { return runtime::host()->read<std::byte*>(place); }

void setAddress(std::byte* place, const std::byte* address) {
  std::memcpy(place, static_cast<const void*>(&address), sizeof address);
}

}  // namespace

std::vector<std::byte*> GlobalStorage::place(std::span<const frontend::Global> globals,
                                             const runtime::DevicePtr& device) {
  if (globals.empty()) return {};
  std::scoped_lock lock(mutex_);
  define(globals);
  if (device->isCapturing()) return placeForGraph(globals, *device);
  std::vector<std::byte*> addresses;
  for (const frontend::Global& global : globals) {
    Variable& variable = variables_.at(global.symbol);
    if (!variable.copies.contains(device->name()))
      variable.copies.emplace(device->name(), Copy{device, device->allocate(variable.bytes)});
    Copy& copy = variable.copies.at(device->name());
    device->follow(*copy.device);
    copy.device = device;
    if (variable.isExposed && !device->isHost()) copy.isCurrent = false;
    addresses.push_back(copy.memory.get());
  }
  for (const frontend::Global& global : globals) {
    Variable& variable = variables_.at(global.symbol);
    update(variable, variable.copies.at(device->name()));
  }
  return addresses;
}

/// A replay would neither fetch a variable's latest value nor say that it wrote one, so a graph gets only constants.
std::vector<std::byte*> GlobalStorage::placeForGraph(std::span<const frontend::Global> globals,
                                                     const runtime::Device& device) const {
  std::vector<std::byte*> addresses;
  for (const frontend::Global& global : globals) {
    if (!isImmutable(global)) {
      launchError(
          fmt::format("a CUDA graph cannot hold this call, because it uses the variable '{}'", global.type.name),
          "declare the variable const, or pass it as an argument");
    }
    const std::map<std::string, Copy>& copies = variables_.at(global.symbol).copies;
    auto copy = copies.find(device.name());
    if (copy == copies.end() || !copy->second.isCurrent) {
      launchError("a CUDA graph cannot hold this call, because its constants are not on the GPU yet",
                  "make the call once before the capture");
    }
    device.follow(*copy->second.device);
    cuda::keepForGraphs(copy->second.memory);
    addresses.push_back(copy->second.memory.get());
  }
  return addresses;
}

void GlobalStorage::noteWritten(const frontend::Global& global, const runtime::Device& device) {
  std::scoped_lock lock(mutex_);
  Variable& variable = variables_.at(global.symbol);
  for (auto& [name, copy] : variable.copies) copy.isCurrent = name == device.name();
  if (variable.isExposed) update(variable, variable.copies.at(runtime::host()->name()));
}

std::byte* GlobalStorage::expose(const frontend::Global& global) {
  std::byte* address = place({&global, 1}, runtime::host())[0];
  std::scoped_lock lock(mutex_);
  variables_.at(global.symbol).isExposed = !isImmutable(global);
  return address;
}

/// Gives the variables that are new their initial values, on the host.
void GlobalStorage::define(std::span<const frontend::Global> globals) {
  const runtime::DevicePtr& host = runtime::host();
  std::map<std::string, Variable> added;
  std::vector<std::byte*> addresses;
  for (const frontend::Global& global : globals) {
    if (!variables_.contains(global.symbol)) {
      added[global.symbol] = {.bytes = sizeOf(global),
                              .copies = {{host->name(), {host, host->allocate(sizeOf(global)), true}}}};
    }
    const Variable& variable = (added.contains(global.symbol) ? added : variables_).at(global.symbol);
    addresses.push_back(variable.copies.at(host->name()).memory.get());
  }
  for (size_t i = 0; i < globals.size(); ++i) {
    if (!added.contains(globals[i].symbol)) continue;
    std::fill(std::ranges::copy(globals[i].initial, addresses[i]).out, addresses[i] + sizeOf(globals[i]), std::byte{0});
    for (const auto& relocation : globals[i].relocations) {
      setAddress(addresses[i] + relocation.offset, addresses[relocation.target] + relocation.addend);
      added[globals[i].symbol].addressOffsets.push_back(relocation.offset);
    }
  }
  variables_.merge(added);
}

void GlobalStorage::update(Variable& variable, Copy& copy) const {
  if (copy.isCurrent) return;
  // The host comes first, and is the one that takes no waiting.
  const auto& [name, source] =
      *std::ranges::find_if(variable.copies, [](const auto& other) { return other.second.isCurrent; });
  std::vector<std::byte> bytes(variable.bytes);
  source.device->read(bytes.data(), source.memory.get(), bytes.size());
  for (size_t offset : variable.addressOffsets)
    setAddress(&bytes[offset], translate(addressAt(&bytes[offset]), name, copy.device->name()));
  copy.device->write(copy.memory.get(), bytes.data(), bytes.size());
  copy.isCurrent = true;
}

/// The same place in the same variable, on another device.
std::byte* GlobalStorage::translate(std::byte* address, const std::string& from, const std::string& to) const {
  for (const auto& [symbol, variable] : variables_) {
    if (!variable.copies.contains(from) || !variable.copies.contains(to)) continue;
    size_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(variable.copies.at(from).memory.get());
    if (offset < variable.bytes) return variable.copies.at(to).memory.get() + offset;
  }
  return address;
}

}  // namespace unweave::driver
