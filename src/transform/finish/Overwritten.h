#pragma once

#include "ir/IR.h"

namespace unweave::transform {

/// Turns a prepared entry into a function that says which buffers the entry replaces, so that they may start as
/// anything. It takes one more parameter, as its residual: zeros on the host, a byte for each of the others. That is
/// set to 1 if the entry, unless it fails, writes every byte of the buffer before it reads any. No buffer is written.
void reduceToOverwriteTests(ir::Function& entry);

}  // namespace unweave::transform
