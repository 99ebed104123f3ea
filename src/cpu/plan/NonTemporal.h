// A plain store first reads its line into the cache. Where a launch fills more memory than the cache can keep, that
// read is wasted, and a non-temporal store spares it.
#pragma once

#include "ir/IR.h"
#include "runtime/Launch.h"

namespace unweave::cpu {

/// The parameters whose buffers a launch only stores to, if they are large and the launch outgrows the cache.
std::vector<unsigned> buffersToStream(const ir::Function& kernel, const runtime::LaunchRecord& launch);

/// Flags the stores to the buffers of these parameters.
void markNonTemporal(ir::Function& kernel, const std::vector<unsigned>& parameters);

}  // namespace unweave::cpu
