#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Whether it holds a grid barrier or an evaluated loop.
bool hasPhases(const ir::Function& function);

/// Turns each launch that holds one into host code that launches its phases one after
/// another. Run before barriers are made uniform, and simplify afterwards.
void splitAtGridBarriers(ir::Function& function);

/// The same, with one launch for all that runs between two grid barriers. That is slower, but orders no accesses that
/// the source leaves unordered, so it hides no race.
void splitOnlyAtGridBarriers(ir::Function& function);

}  // namespace unweave::transform
