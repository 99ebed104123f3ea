#pragma once

#include "rewrite/guards/Ownership.h"

namespace unweave::rewrite {

/// Emits a test, in front of a simplified launch, of whether `accesses` between them touch every byte of the buffer
/// once. They are neighbours, or the steps of an unrolled loop, or go to one address from different branches. The
/// buffer must be one whose threads share no byte. Returns a host boolean.
ir::Value* emitCoverageTest(ir::Op& launch, ir::Value* buffer, const std::vector<ir::Op*>& accesses);

/// Emits, in the same way, a span of which `stores` surely write every byte.
std::optional<Span> emitCoveredSpan(ir::Op& launch, const ir::Value* base, const std::vector<ir::Op*>& stores);

}  // namespace unweave::rewrite
