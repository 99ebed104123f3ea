#pragma once

#include "ir/Type.h"
#include "runtime/Launch.h"
#include "runtime/MemoryPool.h"

namespace unweave::cpu {

/// Zeros that one worker adds to in place of a buffer that all of them add to.
class PrivateCopy {
 public:
  PrivateCopy(const runtime::Buffer& original, ir::Type type);

  /// An argument that points into the original, as it would point into the copy.
  runtime::Argument inPlaceOf(runtime::Argument argument) const;
  /// Adds one of `parts` equal slices to the original.
  void merge(unsigned part, unsigned parts) const;
  /// Adds it all, on as many workers as that is worth.
  void merge() const;

 private:
  runtime::Buffer original_;
  ir::Type type_;
  runtime::Allocation memory_;
  std::byte* data_;
};

}  // namespace unweave::cpu
