// What the source declares the memory behind a pointer to hold. Only the choice of types rests on this: it may be wrong
// wherever the source reinterprets memory.
#pragma once

#include "frontend/normalize/LlvmProgram.h"

namespace llvm {
class MemIntrinsic;
}

namespace unweave::frontend {

/// Elements of one layout, one after another, seen from `start` bytes into one of them.
struct Contents {
  ir::Layout element;
  uint64_t start = 0;
  /// Whether the bytes between the fields are known to be padding.
  bool isComplete = false;
};

/// Of the bytes that a memcpy, memmove or memset writes; nothing if all that is known is that they are bytes.
std::optional<Contents> contentsOf(const llvm::MemIntrinsic& copy, const Program& program);

}  // namespace unweave::frontend
