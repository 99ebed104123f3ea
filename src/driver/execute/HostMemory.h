#pragma once

#include <map>

#include "ir/IR.h"
#include "runtime/Device.h"
#include "runtime/Launch.h"

namespace unweave::driver {

/// A value of a host program. A pointer also says which buffer it came from, so that a kernel is told of the whole
/// buffer wherever in it the pointer stands.
struct Slot : runtime::Argument {
  /// Counts the run's allocations from 1, since addresses are used again. 0 for any other buffer.
  uint64_t allocation = 0;
  bool isOnHost = false;  ///< Whatever device the kernels run on.
};

/// The allocations of one run of a host program, which end with it at the latest. What would corrupt memory is a launch
/// error at the line of the operation.
class HostMemory {
 public:
  HostMemory(const runtime::Device& device, std::span<const runtime::Argument> arguments)
      : device_(device), arguments_(arguments) {}

  Slot allocate(const ir::Op& op, int64_t bytes);
  const std::shared_ptr<std::byte>& ownerOf(const Slot& allocation) const { return live_.at(allocation.bits).memory; }
  void free(const ir::Op& op, const Slot& pointer);

  /// The address, if all these bytes lie in the pointer's buffer. `verb` says what is done to them.
  std::byte* reach(const ir::Op& op, std::string_view verb, const Slot& pointer, int64_t bytes) const;
  const runtime::Device& deviceOf(const Slot& pointer) const { return pointer.isOnHost ? *runtime::host() : device_; }
  bool isFreed(const Slot& pointer) const;

  /// For an address that came from memory or from an integer.
  Slot pointerAt(uint64_t address) const;
  /// The arguments' and the allocations'.
  std::vector<runtime::Buffer> buffers() const;

 private:
  struct Allocation {
    Slot start;
    std::shared_ptr<std::byte> memory;
  };

  const runtime::Device& device_;
  std::span<const runtime::Argument> arguments_;
  std::map<uint64_t, Allocation> live_;  ///< By address.
  uint64_t count_ = 0;
};

/// Whether an allocation would be given, and then end the process as it is touched.
bool isTooLarge(const runtime::Device& device, size_t bytes);

/// Such as "'x'", or "the buffer" if it has no name.
std::string labelOf(const runtime::Buffer& buffer);

[[noreturn]] void failAt(const ir::Op& op, std::string cause, std::string remedy = "");

}  // namespace unweave::driver
