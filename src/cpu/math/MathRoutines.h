// The compiled functions that generated code calls.
#pragma once

#include <optional>

#include "cpu/math/MathValue.h"
#include "cpu/math/VectorMath.h"

namespace unweave::cpu {

struct SleefRoutine {
  Routine routine;
  /// It keeps to CUDA's bounds while its first operand is no larger than this.
  double trustedUpTo;
};

/// Its result in one lane never depends on the other lanes.
std::optional<SleefRoutine> findSleefRoutine(ir::Opcode opcode, bool isSingle, MathInstructions instructions);

/// ir::referenceMath for one lane. It takes two operands, then the opcode as an int.
Routine referenceRoutine(bool isSingle);

std::vector<Routine> allRoutines();

}  // namespace unweave::cpu
