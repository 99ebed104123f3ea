#include "analysis/index/Invariants.h"

#include <algorithm>

namespace unweave::analysis {

using namespace ir;

/// The host's maths library may round otherwise than the device's.
bool canRunOnHost(const Op& op) {
  return op.is(Opcode::BlockDim) || op.is(Opcode::GridDim) ||
         (op.isPure() && !op.has(trait::DeviceOnly | trait::Library));
}

Invariants::Invariants(const Op& launch) : kernel_(launch.region()) {
  walk(kernel_, [&](const Op& op) {
    if (canRunOnHost(op) && std::ranges::all_of(op.operands(), [&](const Value* v) { return contains(v); }))
      computed_.insert(op.result());
  });
}

std::optional<Division> Invariants::divisionOf(const Value* value) const {
  std::optional<Division> division = analysis::divisionOf(value);
  return division && contains(division->divisor) ? division : std::nullopt;
}

Indices Invariants::affineIndices(std::unordered_set<const Value*> closed) const {
  auto isSize = [this](const Value* value) { return contains(value); };
  auto isClosed = [this, closed = std::move(closed)](const Value* v) { return contains(v) || closed.contains(v); };
  return Indices({.wrapping = Indices::Wrapping::Listed, .isClosed = std::move(isClosed), .isSize = isSize});
}

}  // namespace unweave::analysis
