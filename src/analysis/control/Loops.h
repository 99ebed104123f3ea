#pragma once

#include "ir/Builder.h"

namespace unweave::analysis {

/// The number of loops around an operation.
unsigned loopDepth(const ir::Op& op);

/// A carried integer or pointer to which every iteration adds `step` times `scale`.
struct Induction {
  ir::Carried carried;
  ir::Value* step;  ///< Defined outside the loop.
  int64_t scale;
  bool mayWrap;
};

std::optional<Induction> inductionOf(ir::Carried carried);
/// The same, of a value that may be a loop's argument.
std::optional<Induction> inductionOf(const ir::Value* value);

/// The value of an induction in the iteration with this number, counted from zero.
ir::Value* valueInIteration(const ir::Builder& at, const Induction& induction, ir::Value* initial, ir::Value* step,
                            ir::Value* iteration);

/// A loop goes round again only while the next value of `counter` is below `limit`, or above it if it counts down.
struct LoopLimit {
  Induction counter;
  ir::Value* limit;  ///< Defined outside the loop.
  bool countsDown;
  bool isInclusive;
  bool isSigned;
  bool isOnlyExit;
};

std::optional<LoopLimit> limitOf(ir::Op& loop);

/// Emits the number of iterations before the loop, as an i64, if it follows from the limit. Otherwise returns null.
ir::Value* emitTripCount(ir::Op& loop);
/// The number of iterations that any loop ran, for use after it.
ir::Value* countIterations(ir::Op& loop, ir::Type type);

}  // namespace unweave::analysis
