#pragma once

#include <vector>

#include "ir/IR.h"

namespace unweave::analysis {

/// What a function may do to the buffer behind one parameter.
struct BufferEffects {
  bool isRead = false;         ///< Its contents are loaded, copied, or used as the result of an atomic.
  bool isWritten = false;      ///< By a store, a copy or an atomic.
  bool isOnlyAddedTo = false;  ///< It is written, and every access is an atomic addition whose result is unused.
  ir::Location firstWrite;
  unsigned alignment = 1;  ///< The most that any access needs.
};

/// One for each parameter. An access through a pointer of unknown origin counts against every buffer.
std::vector<BufferEffects> bufferEffects(const ir::Function& function);

/// Whether it adds a float or a double to memory, and the old value is unused.
inline bool isFloatAddition(const ir::Op& op) {
  return op.is(ir::Opcode::AtomicAdd) && isFullFloat(op.result()->type()) && op.result()->isUnused();
}

}  // namespace unweave::analysis
