// The compiled functions that generated code calls.
#pragma once

#include <optional>

#include "cpu/math/VectorMath.h"

namespace unweave::cpu {

/// A function in this process without side effects, which takes and returns vectors of `lanes`, or scalars if that
/// is 1.
struct Routine {
  const char* symbol;  ///< By which machine code knows it, in whatever process it is loaded.
  void (*address)();
  unsigned lanes;
};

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
