// The emitter, one file for each family of operations. Those that return a term return the operation's result.
#pragma once

#include "cpu/Gang.h"

namespace unweave::cpu {

/// Fills `code` with a BlockFunction.
FrameNeeds emitBlock(Code& code, const LoweredKernel& kernel);

/// Emits any operation that holds no barrier of the block, and defines its results.
void emitOp(Gang& gang, const ir::Op& op);

/// A pure operation, or the address of storage. It may be emitted any number of times.
Term emitValue(Gang& gang, const ir::Op& op);

/// A load, a store or an atomic. The leader of a group emits it all, and defines the results.
void emitAccess(Gang& gang, const ir::Op& op);
void emitPrefetch(Gang& gang, const ir::Op& address, int64_t bytes);

Term emitShuffle(Gang& gang, const ir::Op& op);
/// `ballot`, `active_mask` or `in_step_max`.
Term emitVote(Gang& gang, const ir::Op& op);

void emitEmptyTape(Gang& gang, const ir::Op& op);
void emitPush(Gang& gang, const ir::Op& op);
void emitPop(Gang& gang, const ir::Op& op);

}  // namespace unweave::cpu
