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

/// Comparisons of integers or pointers that must all hold for a loop to go round again.
std::vector<ir::Op*> testsOf(const ir::Op& loop);

/// A loop goes round again only while the next value of `counter` is below `limit`, or above it if it counts down.
struct LoopLimit {
  Induction counter;
  ir::Value* limit;  ///< An integer, defined outside the loop.
  bool countsDown;
  bool isInclusive;
  bool isSigned;
  bool isOnlyExit;
};

std::optional<LoopLimit> limitOf(ir::Op& loop);

}  // namespace unweave::analysis
