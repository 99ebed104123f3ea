#pragma once

#include "ir/IR.h"

namespace unweave::analysis {

/// if c { loop true {...} } becomes loop c {...}, if the other side yields what a loop without iterations would.
void absorbGuard(ir::Op& loop);

}  // namespace unweave::analysis
