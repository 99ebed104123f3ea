#pragma once

#include "ir/Builder.h"

namespace unweave::autodiff {

/// Emits a launch that adds the floats in `bytes` bytes of one buffer to those of another. They lie as in `layout`,
/// and the first byte is `offset` bytes past the start of an element. With `clears`, it leaves those bytes of `from`
/// zero.
void emitAddBuffer(const ir::Builder& at, ir::Value* to, ir::Value* from, ir::Value* bytes, const ir::Layout& layout,
                   ir::Value* offset, bool clears);

/// Emits a launch that adds a scalar of the host to the f64 at `sum`.
void emitAddScalar(const ir::Builder& at, ir::Value* sum, ir::Value* term);

}  // namespace unweave::autodiff
