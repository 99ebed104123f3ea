#pragma once

#include <map>
#include <mutex>

#include "frontend/Frontend.h"
#include "runtime/Device.h"

namespace unweave::driver {

/// The storage of a module's global variables. Each has a copy on every device that has asked for it, which never
/// moves. A value goes from one copy to another only when it is needed there.
class GlobalStorage {
 public:
  /// The address of each on the device, up to date. Relocations refer to others in the same list.
  std::vector<std::byte*> place(std::span<const frontend::Global> globals, const runtime::DevicePtr& device);
  /// Says that a run on the device may have changed a variable that was placed there.
  void noteWritten(const frontend::Global& global, const runtime::Device& device);
  /// The host's copy, for the user to read and write. From now on it is sent to a GPU before each run, and fetched
  /// after each that writes it.
  std::byte* expose(const frontend::Global& global);

 private:
  struct Copy {
    runtime::DevicePtr device;  ///< The queue that used it last.
    std::shared_ptr<std::byte> memory;
    bool isCurrent = false;
  };

  struct Variable {
    size_t bytes = 0;
    std::vector<size_t> addressOffsets;
    bool isExposed = false;
    std::map<std::string, Copy> copies;  ///< By the name of the device.
  };

  void define(std::span<const frontend::Global> globals);
  std::vector<std::byte*> placeForGraph(std::span<const frontend::Global> globals, const runtime::Device& device) const;
  void update(Variable& variable, Copy& copy) const;
  std::byte* translate(std::byte* address, const std::string& from, const std::string& to) const;

  std::mutex mutex_;
  std::map<std::string, Variable> variables_;
};

/// Whether neither kernels nor the host can change it. The host can set __constant__ data that is not const.
inline bool isImmutable(const frontend::Global& global) {
  return global.isReadOnly && (global.type.isConst || global.type.name.empty());
}

/// The bytes that a global takes.
inline size_t sizeOf(const frontend::Global& global) {
  return std::max<size_t>(global.initial.size(), global.type.size);
}

}  // namespace unweave::driver
