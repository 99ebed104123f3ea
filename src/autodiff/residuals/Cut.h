#pragma once

#include "analysis/memory/PointsTo.h"

namespace unweave::autodiff {

/// What it costs to take a value from the forward function instead of computing it, in the units of Ops.def.
using SavingCosts = std::unordered_map<const ir::Value*, int64_t>;

struct Cut {
  ir::Values saved;
  /// The outermost operations that the kernel can then do without. Both lists are in program order.
  std::vector<ir::Op*> spared;
};

/// The cheapest way for a kernel to write what it does. Only values outside loops are saved.
Cut cutKernel(const ir::Op& launch, const analysis::PointsTo& pointsTo, const SavingCosts& costs);

/// Deletes what only the derivatives of surrogates depend on. In the kernels that `isChosen` picks, that includes the
/// stores that no later load reads and the barriers that then order nothing.
void removeUnneededWork(ir::Function& host, const std::function<bool(const ir::Op& launch)>& isChosen);

}  // namespace unweave::autodiff
