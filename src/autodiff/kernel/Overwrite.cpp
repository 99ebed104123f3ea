#include "autodiff/kernel/Overwrite.h"

#include <algorithm>

#include "analysis/control/Slice.h"
#include "autodiff/Shadows.h"
#include "ir/Clone.h"
#include "rewrite/guards/Ownership.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// Whether the address of an access, or whether it happens, follows from anything but pure operations.
bool dependsOnMemory(const Op& access, const Op& launch) {
  analysis::Slice slice(launch.region());
  slice.addPlace(access);
  slice.add(access.operand(0));
  return slice.containsResultOf([](const Op& op) { return !op.isPure() && op.regions().empty(); });
}

}  // namespace

bool hasFixedReads(const Op& launch, const Value* buffer, const analysis::PointsTo& pointsTo) {
  return std::ranges::all_of(rewrite::accessesTo(buffer, launch.region(), pointsTo), [&](const Op* op) {
    return op->is(Opcode::Load) && isFloat(op->result()->type()) && pointsTo.of(op->operand(0)).single() &&
           !dependsOnMemory(*op, launch);
  });
}

void emitClearing(const Builder& at, const Op& launch, const std::vector<std::pair<Value*, Value*>>& gradients) {
  Op& clearing = Cloner(at.function()).clone(launch, at);
  clearing.attributes.flags |= flag::Clears;
  analysis::PointsTo pointsTo(at.function());
  std::vector<Op*> effects = collect(
      clearing.region(), [](const Op& op) { return !op.isPure() && op.regions().empty() && !op.is(Opcode::Yield); });
  for (Op* op : effects) {
    const Value* source = op->is(Opcode::Load) ? pointsTo.of(op->operand(0)).single() : nullptr;
    auto found = std::ranges::find(gradients, source, &std::pair<Value*, Value*>::first);
    Builder here(*op);
    if (found != gradients.end())
      here.store(rebase(here, op->operand(0), found->first, found->second), here.zero(op->result()->type()));
  }
  for (Op* op : effects) {
    Values nothing;
    for (const Value* result : op->results()) nothing.push_back(at.function().undefined(result->type()));
    op->replaceWith(nothing);
  }
}

}  // namespace unweave::autodiff
