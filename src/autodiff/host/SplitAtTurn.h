#pragma once

#include "autodiff/residuals/Residuals.h"

namespace unweave::autodiff {

/// Where a backward function that also computes the entry's results has written them, and starts its sweep.
struct Turn {
  /// The operation that stands there. Its operand says whether the buffers may be kept.
  ir::Op* marker = nullptr;
  /// A placeholder for whether they are kept. Loops that use it then have a checkpoint for every state.
  ir::Value* keepsAllStates = nullptr;
};

/// Gives `mode` a backward function that takes the buffers that live across the turn as residuals, and returns the
/// forward function that fills them. That needs them all, and is null if there are none.
ForwardFunction splitAtTurn(std::unique_ptr<ir::Function> joint, const Turn& turn, ReverseMode& mode);

}  // namespace unweave::autodiff
