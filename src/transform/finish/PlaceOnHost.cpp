#include "transform/finish/PlaceOnHost.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/memory/PointsTo.h"

namespace unweave::transform {

using namespace ir;
using analysis::Target;

void placeOnHost(Function& host) {
  analysis::PointsTo pointsTo(host);
  std::unordered_set<const Value*> onHost;
  auto isOnHost = [&](const Value* pointer) {
    const analysis::PointsToSet& address = pointsTo.of(pointer);
    return !address.isUnknown && !address.targets.empty() &&
           std::ranges::all_of(address.targets, [&](const Target& target) { return onHost.contains(target.object); });
  };

  // What is only copied is better off on the device.
  for (const Op* access : collect(host.body(), &Op::isAccess))
    for (const Target& target : pointsTo.of(access->operand(0)).targets)
      if (!analysis::launchAround(*access) && target.object->definedBy(Opcode::Alloc)) onHost.insert(target.object);

  // Memory must be on the device if a kernel may come by its address, or if one pointer leads both to it and there.
  for (size_t count = 0; count != onHost.size();) {
    count = onHost.size();
    walk(host.body(), [&](const Op& op) {
      for (const Value* operand : op.operands()) {
        bool escapes = op.is(Opcode::PtrToInt) || (op.stores() && operand == op.operand(1));
        if (isOnHost(operand) && !escapes && !analysis::launchAround(op)) continue;
        for (const Target& target : pointsTo.of(operand).targets) onHost.erase(target.object);
      }
    });
  }

  walk(host.body(), [&](Op& op) {
    Value* memory = op.is(Opcode::Alloc) ? op.result() : op.has(trait::Writes) || op.loads() ? op.operand(0) : nullptr;
    if (memory && isOnHost(memory)) op.attributes.flags |= flag::OnHost;
  });
}

}  // namespace unweave::transform
