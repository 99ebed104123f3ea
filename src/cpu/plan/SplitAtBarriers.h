// Turns the program of one thread into the program of its block. The code between two barriers is a phase, which each
// gang runs in turn. A branch or a loop that holds a barrier is taken by the block, for as long as any thread takes it.
//
//   %a = load ...                 each gang:  %a = load ...; keep %a; decide whether to enter the loop
//   loop {                        while any gang is in the loop:
//     store ...                     each gang:  store ...
//     barrier             =>        each gang:  fetch %a; use %a; decide whether to go round again
//     use %a
//   }
#pragma once

#include <unordered_set>
#include <vector>

#include "ir/IR.h"

namespace unweave::cpu {

struct Phase;
using Phases = std::vector<Phase>;

struct Phase {
  std::vector<const ir::Op*> ops;
  /// A barrier, an `if` or `loop` that the block takes, or the yield of the region. The phase evaluates its operands.
  const ir::Op* end = nullptr;
  /// The phases of each region of `end`.
  std::vector<Phases> regions;
};

struct BlockProgram {
  Phases phases;
  /// The values that each gang keeps in memory from one phase to another. Any other is computed again where it is
  /// needed, unless it is a parameter or the count of a barrier.
  std::unordered_set<const ir::Value*> kept;
};

/// The block takes `alsoSplit` too, as if each held a barrier.
BlockProgram splitAtBarriers(const ir::Function& kernel, const std::vector<const ir::Op*>& alsoSplit = {});

inline bool isBlockBarrier(const ir::Op& op) { return op.is(ir::Opcode::Barrier) || op.is(ir::Opcode::BarrierCount); }

}  // namespace unweave::cpu
