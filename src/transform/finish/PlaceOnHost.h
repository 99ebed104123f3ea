#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Sets flag::OnHost on the allocations that the host loads from or stores to and that no kernel touches, and on every
/// load, store and fill of them. A copy may have them on either side, and gets the flag if it writes to one.
void placeOnHost(ir::Function& host);

}  // namespace unweave::transform
