// A `shared` with an offset lies in the bytes that its launch asks for. One without stands apart, and a backend finds
// room for it, as for a static array of CUDA.
#pragma once

#include <algorithm>

#include "ir/IR.h"

namespace unweave::analysis {

/// The room that an array takes when each starts on a line of the cache.
constexpr int64_t paddedBytes(int64_t bytes) { return (bytes + 63) / 64 * 64; }

/// The room for the arrays of a kernel that stand apart, as far as `last` if it is given.
inline int64_t sharedBytesApart(const ir::Function& kernel, const ir::Op* last = nullptr) {
  int64_t bytes = 0;
  for (const ir::Op& op : kernel.body()) {
    if (op.is(ir::Opcode::Shared) && !offsetOf(op)) bytes += paddedBytes(op.operand(0)->asInteger());
    if (&op == last) break;
  }
  return bytes;
}

inline bool usesSharedBytesOfLaunch(const ir::Function& kernel) {
  return std::any_of(kernel.body().begin(), kernel.body().end(),
                     [](const ir::Op& op) { return op.is(ir::Opcode::Shared) && offsetOf(op); });
}

}  // namespace unweave::analysis
