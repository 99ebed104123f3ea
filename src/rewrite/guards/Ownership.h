#pragma once

#include "analysis/memory/PointsTo.h"

namespace unweave::rewrite {

/// The loads, stores and atomics in a region that may reach the buffer.
std::vector<ir::Op*> accessesTo(const ir::Value* buffer, const ir::Region& region, const analysis::PointsTo& pointsTo);

/// Host booleans. Each is true only for arguments with which it holds, and is the constant false if it never can be.
struct Ownership {
  ir::Value* isExclusive;    ///< No two threads touch the same byte.
  ir::Value* isTouchedOnce;  ///< Nor does one thread touch a byte twice.
};

/// Emits tests, in front of a simplified launch, of how its threads share out a buffer.
Ownership emitOwnershipTests(ir::Op& launch, const ir::Value* buffer, const analysis::PointsTo& pointsTo);
/// The same, of just these accesses to it.
Ownership emitOwnershipTests(ir::Op& launch, std::vector<ir::Op*> accesses);

/// Emits a host boolean of the same kind: that no run of `loop` reads a byte of the buffer after writing it.
ir::Value* emitNeverReadBackTest(ir::Op& launch, const ir::Op& loop, const ir::Value* buffer,
                                 const analysis::PointsTo& pointsTo);

/// Host values: the bytes from `begin` up to `end`, as i64 offsets from a pointer. They mean nothing unless `isValid`.
struct Span {
  ir::Value *begin, *end, *isValid;
};

/// Emits, in front of a simplified launch, a span that holds all that these accesses touch. Nothing if an address
/// depends on more than `base` and what the arguments can tell.
std::optional<Span> emitSpan(ir::Op& launch, const ir::Value* base, const std::vector<ir::Op*>& accesses);

/// Host values that bound the bytes of a buffer that a launch touches.
struct Reach {
  ir::Value* before;   ///< How far it may go in front of the pointer, as an i64.
  ir::Value* bytes;    ///< From there to the end, as an i64.
  ir::Value* isValid;  ///< False if the indices may overflow.
};

/// Emits them in front of a simplified launch, unless an address depends on more than the arguments can tell.
std::optional<Reach> emitReach(ir::Op& launch, const ir::Value* buffer, const analysis::PointsTo& pointsTo);

}  // namespace unweave::rewrite
