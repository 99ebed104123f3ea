#pragma once

#include "ir/Builder.h"

namespace unweave::autodiff::stencil {

/// Emits a sum of adjoints anew, so that terms which meet the same partial derivative are added before they meet it.
/// Returns `sum` itself if there are none.
ir::Value* addBeforeMultiplying(const ir::Builder& at, ir::Value* sum);

}  // namespace unweave::autodiff::stencil
