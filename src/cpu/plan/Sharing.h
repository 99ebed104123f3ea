// Who else can touch the address of an atomic. Only another worker can, since one worker runs its gangs in turn.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "analysis/memory/PointsTo.h"

namespace unweave::cpu {

/// A parameter's buffer that the kernel only adds to. Each worker may add to a copy of its own.
struct SummedBuffer {
  unsigned parameter;
  ir::Type type;
  /// A guess at how many additions a thread makes.
  double additions;
};

struct Sharing {
  /// The atomics that never meet another worker.
  std::unordered_set<const ir::Op*> withinWorker;
  std::vector<SummedBuffer> summed;
  /// The additions that go to one of those buffers, and its parameter.
  std::unordered_map<const ir::Op*, unsigned> summedInto;
  /// Whether the order in which blocks run can show in a result, even if each worker has a copy of those buffers.
  bool dependsOnOrder = false;
};

Sharing analyseSharing(const ir::Function& kernel, const analysis::PointsTo& pointsTo);

/// A guess at how often a thread runs `op`.
double frequencyOf(const ir::Op& op);

/// An atomic addition whose result is unused.
inline bool isAccumulation(const ir::Op& op) { return op.is(ir::Opcode::AtomicAdd) && op.result()->isUnused(); }

}  // namespace unweave::cpu
