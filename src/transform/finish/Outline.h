#pragma once

#include <map>

#include "analysis/memory/PointsTo.h"
#include "ir/IR.h"

namespace unweave::transform {

struct OutlinedKernel {
  std::unique_ptr<ir::Function> function;
  ir::Values arguments;  ///< The host's value for each parameter.
};

/// Copies a launch's region into a kernel. Its parameters are the region's free values, and then the buffers that it
/// reaches only through pointers in memory. `pointsTo` is that of the host function, which is left as it is.
OutlinedKernel outline(const ir::Op& launch, const analysis::PointsTo& pointsTo);

/// What a launch knows that a kernel is compiled for. Sizes are never part of it.
struct KernelVariant {
  std::array<unsigned, 3> block;
  std::map<unsigned, bool> flags;  ///< The values of Bool parameters, by index.
  bool isSpeculative = false;      ///< See SpeculateZeroWins.h.

  bool operator==(const KernelVariant&) const = default;
};

/// Turns the block's shape and the flags into constants. The parameters stay. Simplify afterwards.
void specializeKernel(ir::Function& kernel, const KernelVariant& variant);

}  // namespace unweave::transform
