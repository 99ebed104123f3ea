#include "cpu/plan/NonTemporal.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Memory.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// The last level of the cache that a core can usually count on, and the least share of it that is worth sparing.
constexpr uint64_t kCacheBytes = 32 << 20, kLeastStreamedBytes = kCacheBytes / 4;

}  // namespace

std::vector<unsigned> buffersToStream(const Function& kernel, const runtime::LaunchRecord& launch) {
  uint64_t total = 0;
  for (const runtime::Argument& argument : launch.arguments) total += argument.buffer.bytes;
  auto isFence = [](const Op& op) { return op.is(Opcode::Fence) || op.hasFlag(flag::Volatile); };
  if (total <= kCacheBytes || !collect(kernel.body(), isFence).empty()) return {};

  double threads = 1;
  for (size_t axis = 0; axis < 3; ++axis) threads *= double(launch.grid[axis]) * launch.block[axis];
  analysis::PointsTo pointsTo(kernel);
  std::vector<unsigned> parameters;
  for (const Value* parameter : kernel.body().arguments()) {
    if (launch.arguments[parameter->index()].buffer.bytes < kLeastStreamedBytes) continue;
    auto reachesIt = [&](const Op& op) { return op.isAccess() && pointsTo.of(op.operand(0)).contains(parameter); };
    std::vector<Op*> accesses = collect(kernel.body(), reachesIt);
    double stored = 0;
    for (const Op* access : accesses)
      stored += analysis::loopDepth(*access) > 0 ? kLeastStreamedBytes : threads * byteSize(accessedType(*access));
    if (stored >= kLeastStreamedBytes && std::ranges::none_of(accesses, &Op::loads))
      parameters.push_back(parameter->index());
  }
  return parameters;
}

void markNonTemporal(Function& kernel, const std::vector<unsigned>& parameters) {
  analysis::PointsTo pointsTo(kernel);
  for (Op* store : collect(kernel.body(), Opcode::Store)) {
    const Value* buffer = pointsTo.of(store->operand(0)).single();
    if (buffer && buffer->isArgument() && std::ranges::count(parameters, buffer->index()) != 0)
      store->attributes.flags |= flag::NonTemporal;
  }
}

}  // namespace unweave::cpu
