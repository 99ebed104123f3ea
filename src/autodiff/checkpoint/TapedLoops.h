// What boundTapes must know about a backward kernel before it changes anything.
#pragma once

#include <unordered_set>

#include "analysis/memory/PointsTo.h"
#include "autodiff/kernel/ReverseLoop.h"

namespace unweave::autodiff::checkpoint {

/// What it takes to run an iteration of a loop again, once the replay has moved on.
struct Rerun {
  /// An array or buffer that the loop reads and that the loop, or the code after it, overwrites.
  struct Memory {
    ir::Value* object;
    ir::Type word;  ///< No write to it is smaller.
    bool changesInLoop;
  };
  struct Element {
    ir::Value* object;
    ir::Value* address;  ///< Defined outside the loop.
    ir::Type type;
  };

  std::unordered_set<const ir::Op*> ops;  ///< Those that the records depend on, in this iteration or a later one.
  std::vector<size_t> inductions;         ///< The carried values that follow from the number of the iteration,
  std::vector<size_t> carried;            ///< and the others that matter.
  std::vector<Element> elements;
  std::vector<Memory> copied;
  std::vector<Memory> logged;
  /// Whether the whole block waits before an undo log is rolled back, as its threads may have stored the same values.
  bool keepsBlockTogether = false;

  /// Whether an iteration depends on those before it.
  bool hasState() const;
};

/// A loop of the replay that pushes a record or holds one that does, with its mirror in the sweep.
struct TapedLoop {
  ir::Op* loop;
  ReverseLoop mirror;
  ir::Op* push = nullptr;
  ir::Op* pop = nullptr;
  std::vector<TapedLoop> inner;
  Rerun rerun;

  /// What the pop gives, if there is one.
  ir::Values record() const { return pop ? pop->results() : ir::Values{}; }
  /// The value that the push gives for one of those.
  ir::Value* pushed(const ir::Value* popped) const { return push->operand(popped->index() + 1); }
};

struct TapedKernel {
  std::vector<TapedLoop> loops;  ///< The outermost ones, in the order of the replay.
  std::vector<ir::Op*> writes;   ///< Those of the replay.
};

/// A loop that never reads what it has written to a buffer since it began.
struct InPlaceUpdate {
  ir::Op* loop;
  ir::Value* buffer;
};

/// Throws a compile error for a loop whose memory cannot be brought back.
TapedKernel findTapedLoops(const ir::Op& launch, const analysis::PointsTo& pointsTo,
                           const std::vector<InPlaceUpdate>& updates = {});

}  // namespace unweave::autodiff::checkpoint
