// The emitter, one file for each family of operations. Those that return a term return the operation's result.
#pragma once

#include "cpu/emit/Gang.h"

namespace unweave::cpu {

/// Fills `code` with a BlockFunction. If it `polls`, its loops can be stopped.
FrameNeeds emitBlock(LlvmBuilder& code, const LoweredKernel& kernel, bool polls);

/// Emits any operation that holds no barrier of the block, and defines its results.
void emitOp(Gang& gang, const ir::Op& op);

/// A pure operation, or the address of storage. It may be emitted any number of times.
Term emitValue(Gang& gang, const ir::Op& op);
/// A pure operation that has operands, on any others.
Term computeOn(const ir::Op& op, const std::vector<Term>& operands);

/// Lane 0 of a value that is usually linear, and a scalar test that passes only if it is so this time.
struct Guess {
  Term first, holds;
};
/// Nothing if only its lanes can tell.
std::optional<Guess> emitGuess(const Gang& gang, const ir::Value* value);
/// A scalar that is true only if the condition has this truth in all the lanes, active or not.
Term holdsInEveryLane(const Gang& gang, const ir::Value* condition, bool truth);

/// A load, a store or an atomic. The leader of a group emits it all, and defines the results.
void emitAccess(Gang& gang, const ir::Op& op);
void emitPrefetch(Gang& gang, const ir::Op& address, int64_t bytes);

/// The adjacent floats that a group of additions has just added to: from `base` on, or else from each lane's offset.
struct Added {
  const ir::Op* addition;
  unsigned floats;
  Term base, offsets;
};
/// Now and then drains those that belong to a long sum. All must have offsets, or none.
void emitDrains(Gang& gang, std::vector<Added> additions);

/// The last step of a reduction over the warp. Null for any other operation.
Term emitButterfly(const Gang& gang, const ir::Op& op);
Term emitShuffle(Gang& gang, const ir::Op& op);
/// `ballot`, `active_mask` or `in_step_max`.
Term emitVote(Gang& gang, const ir::Op& op);

void emitEmptyTape(Gang& gang, const ir::Op& op);
void emitPush(Gang& gang, const ir::Op& op);
void emitPop(Gang& gang, const ir::Op& op);

}  // namespace unweave::cpu
