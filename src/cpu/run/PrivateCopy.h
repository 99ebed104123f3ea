#pragma once

#include "ir/Type.h"
#include "runtime/Launch.h"
#include "runtime/MemoryPool.h"

namespace unweave::cpu {

/// Zeros that one worker adds to in place of a buffer that all of them add to.
class PrivateCopy {
 public:
  PrivateCopy(const runtime::Buffer& original, ir::Type type);

  /// What turns an address in the original into one in the copy.
  uint64_t distance() const;
  /// Adds one of `parts` equal slices to the original.
  void merge(unsigned part, unsigned parts) const;

 private:
  runtime::Buffer original_;
  ir::Type type_;
  runtime::Allocation memory_;
  std::byte* data_;
};

}  // namespace unweave::cpu
