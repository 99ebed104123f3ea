#pragma once

#include "autodiff/Autodiff.h"

namespace unweave::autodiff {

struct RaiseOptions {
  Parameters inputs;
  /// Of a kernel entry, or zeros if it is not known. The result is right for that shape alone.
  std::array<unsigned, 3> block{};
  /// Raises every maximum and minimum, whatever its ties, for a pass that may show it to cancel. It does nothing
  /// without an exponential. dropProvisionalExtrema must follow, and then a run without this.
  bool isProvisional = false;
  bool isForSecondOrder = false;
};

/// Has each reduction and scan that a kernel spells out take its derivative from one operation. Values stay as they
/// are. Unless it is provisional, run it after settleKinks, which must see the source's own maxima.
void raiseSections(ir::Function& entry, const RaiseOptions& options);

/// Gives the provisional maxima and minima that have not cancelled the source's own derivatives again.
void dropProvisionalExtrema(ir::Function& entry);

}  // namespace unweave::autodiff
