// What operations do to memory, by the table in Ops.def.
#pragma once

#include "ir/IR.h"

namespace unweave::ir {

/// What an operation does through one of its operands.
struct MemoryEffect {
  Value* pointer;
  bool reads, writes;
  uint64_t mostBytes = UINT64_MAX;  ///< From the pointer on.
  Value* length = nullptr;          ///< The operand that gives the exact number of bytes, if there is one.
};

/// In the order of the operands. Regions are left aside.
std::vector<MemoryEffect> memoryEffectsOf(const Op& op);

/// The only effect of a load, a store or an atomic, and the type that it moves.
MemoryEffect effectOf(const Op& access);
Type accessedType(const Op& access);

}  // namespace unweave::ir
