#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "ir/Diagnostic.h"
#include "runtime/Launch.h"

namespace unweave::check {

/// What has happened to a buffer, over all the launches of a host function.
class Lifetime {
 public:
  Lifetime(const runtime::Buffer& buffer, bool isWritten);

  const runtime::Buffer& buffer() const { return buffer_; }

  /// These take bytes that lie inside the buffer.
  std::optional<uint64_t> firstUnwritten(uint64_t address, size_t size) const;
  void setWritten(uint64_t address, size_t size, bool isWritten);
  void copyWritten(uint64_t to, const Lifetime& source, uint64_t from, size_t size);

  /// Empty if the buffer is an argument.
  std::optional<ir::Location> allocatedAt;
  std::optional<ir::Location> freedAt;
  /// The last time that the host copied unwritten bytes into it.
  std::optional<ir::Location> spoiledAt;

 private:
  friend class Heap;
  size_t offsetOf(uint64_t address) const { return address - reinterpret_cast<uint64_t>(buffer_.data); }

  runtime::Buffer buffer_;
  std::vector<uint8_t> isUnwritten_;  ///< For each byte; empty if none is.
  std::shared_ptr<std::byte> memory_;
};

/// The allocations of a host function. It holds on to their addresses when they are freed, so that none is used again
/// and a dangling pointer always shows as one.
class Heap {
 public:
  void allocate(const runtime::Buffer& buffer, std::shared_ptr<std::byte> memory, bool isZeroed, ir::Location where);
  static void free(Lifetime& allocation, ir::Location where);
  /// Follows an argument too, into which unwritten bytes may be copied.
  void watch(const runtime::Buffer& argument);

  /// The buffer that holds this address, or starts there. Null if there is none.
  Lifetime* find(const void* address);
  const std::map<const void*, Lifetime>& all() const { return buffers_; }

 private:
  std::map<const void*, Lifetime> buffers_;
};

/// Adds where the memory came from, and what to do, to a diagnostic that says who touched it.
void explainUnwritten(ir::Diagnostic& diagnostic, const Lifetime& memory);
void explainFreed(ir::Diagnostic& diagnostic, const Lifetime& memory);

}  // namespace unweave::check
