#pragma once

#include "ir/IR.h"

namespace unweave::rewrite {

/// if c { loop true {...} } becomes loop c {...}, if the other side yields what a loop without iterations would. Pure
/// operations in front of the loop go along, if none costs more than `mostCost`.
void absorbGuard(ir::Op& loop, unsigned mostCost = 1);

}  // namespace unweave::rewrite
