#include "transform/finish/PlaceOnHost.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/memory/PointsTo.h"

namespace unweave::transform {
namespace {

using namespace ir;
using analysis::Target;

class Placement {
 public:
  explicit Placement(const Function& host) : pointsTo_(host) {
    walk(host.body(), [&](const Op& op) { findCandidates(op); });
    for (size_t count = 0; count != onHost_.size();) {
      count = onHost_.size();
      walk(host.body(), [&](const Op& op) { dropCandidates(op); });
    }
  }

  bool isOnHost(const Value* pointer) const {
    const analysis::PointsToSet& address = pointsTo_.of(pointer);
    return !address.isUnknown && !address.targets.empty() &&
           std::ranges::all_of(address.targets, [&](const Target& target) { return onHost_.contains(target.object); });
  }

 private:
  /// What is only copied is better off on the device.
  void findCandidates(const Op& op) {
    if (!op.isAccess() || analysis::launchAround(op)) return;
    for (const Target& target : pointsTo_.of(op.operand(0)).targets)
      if (target.object->definedBy(Opcode::Alloc)) onHost_.insert(target.object);
  }

  /// Memory must be on the device if a kernel may come by its address, or if one pointer leads both to it and there.
  void dropCandidates(const Op& op) {
    for (const Value* operand : op.operands()) {
      bool escapes = op.is(Opcode::PtrToInt) || (op.stores() && operand == op.operand(1));
      if (isOnHost(operand) && !escapes && !analysis::launchAround(op)) continue;
      for (const Target& target : pointsTo_.of(operand).targets) onHost_.erase(target.object);
    }
  }

  analysis::PointsTo pointsTo_;
  std::unordered_set<const Value*> onHost_;
};

}  // namespace

void placeOnHost(Function& host) {
  Placement placement(host);
  walk(host.body(), [&](Op& op) {
    Value* memory = op.is(Opcode::Alloc) ? op.result() : op.has(trait::Writes) || op.loads() ? op.operand(0) : nullptr;
    if (memory && placement.isOnHost(memory)) op.attributes.flags |= flag::OnHost;
  });
}

}  // namespace unweave::transform
