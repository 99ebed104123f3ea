#include "autodiff/bits/AtomicUpdates.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/memory/ProgramOrder.h"
#include "autodiff/Activity.h"
#include "autodiff/bits/Updates.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

class Rewriter {
 public:
  Rewriter(Function& entry, const Parameters& inputs)
      : entry_(entry),
        pointsTo_(entry),
        nondeterminism_(entry, pointsTo_),
        activity_(entry, {inputs}, pointsTo_, nondeterminism_) {}

  /// Rewrites one group, after which the analyses are out of date. Returns whether there was any.
  bool rewriteFirst() {
    return std::ranges::any_of(collect(entry_.body(), offeredBy), [&](Op* atomic) {
      Value* object = pointsTo_.of(atomic->operand(0)).single();
      if (!object || analysis::isLocal(object)) return false;
      if (!activity_.isActive(offeredBy(*atomic)) && !activity_.touchesActive(*atomic)) return false;
      return analysis::isShared(object) ? rewriteInBlock(*atomic, object) : rewriteInGrid(*atomic, object);
    });
  }

 private:
  /// The accesses to the object among these operations, if they are all like `first`.
  std::optional<Updates> gather(const Op& first, Value* object, const std::vector<Op*>& ops) const {
    Updates updates{object, offeredBy(first)->type(), {}};
    for (Op* op : ops) {
      if (!op->isAccess() || !pointsTo_.of(op->operand(0)).contains(object)) continue;
      const Value* offer = offeredBy(*op);
      if (!offer || offer->type() != updates.type || op->is(AtomicFMul) != first.is(AtomicFMul)) return std::nullopt;
      if (!op->result()->isUnused() || !pointsTo_.of(op->operand(0)).single()) return std::nullopt;
      updates.atomics.push_back(op);
    }
    return updates;
  }

  /// Whether the launch does the same when it is run twice, if the first run writes only to copies of the arguments.
  bool canRunTwice(const Op& launch, const std::vector<Op*>& ops) const {
    analysis::ProgramOrder order(launch.region());
    auto readsBack = [&](const Op* write) {
      auto isAllocation = [](const analysis::Target& target) { return target.object->definedBy(Alloc) != nullptr; };
      if (!write->stores() || std::ranges::none_of(pointsTo_.of(write->operand(0)).targets, isAllocation)) return false;
      return std::ranges::any_of(ops, [&](const Op* op) {
        return op->is(Load) && order.mayFollow(*op, *write) && pointsTo_.mayOverlap(*op, *write);
      });
    };
    return std::ranges::none_of(
        ops, [&](const Op* op) { return nondeterminism_.hasUnrepeatableResult(*op) || readsBack(op); });
  }

  /// The whole object is settled afterwards, so it must hold nothing else, and be within reach of the launch.
  static bool isArrayOf(const Value* object, Type type, const Op& launch) {
    if (!object->isArgument()) return object->region() == &launch.function().body();
    const Layout& layout = launch.function().buffer(object->index()).layout;
    return layout.fields.size() * byteSize(type) == layout.size &&
           std::ranges::count(layout.fields, type, &Layout::Field::type) == std::ssize(layout.fields);
  }

  bool rewriteInGrid(const Op& first, Value* object) const {
    Op& launch = *analysis::launchAround(first);
    std::vector<Op*> ops = collect(launch.region(), [](const Op&) { return true; });
    std::optional<Updates> updates = gather(first, object, ops);
    bool isProduct = first.is(AtomicFMul);
    if (!updates || !isArrayOf(object, updates->type, launch) || (!isProduct && !canRunTwice(launch, ops)))
      return false;
    Value* bytes = object->isArgument() ? Builder(launch).emit(Extent, {object}) : object->op()->operand(0);
    (isProduct ? shareProducts : shareExtrema)(launch, *updates, bytes);
    return true;
  }

  bool rewriteInBlock(Op& first, Value* object) const {
    Op* top = &first;
    auto barrierAfter = [](Op* op) {
      while (op && !op->is(Barrier)) op = op->next();
      return op;
    };
    while (!barrierAfter(top) && top->parentOp()->is(If)) top = top->parentOp();
    Op* barrier = barrierAfter(top);
    if (!barrier || first.is(AtomicFMul)) return false;

    std::vector<Op*> ops;
    for (Op* op = top; op != barrier; op = op->next()) {
      if (deepTraits(*op) & trait::Orders) return false;
      ops.push_back(op);
      for (const auto& region : op->regions()) walk(*region, [&](Op& nested) { ops.push_back(&nested); });
    }
    std::optional<Updates> updates = gather(first, object, ops);
    auto isRepeated = [&](const Op* atomic) { return analysis::loopDepth(*atomic) != analysis::loopDepth(*barrier); };
    if (!updates || std::ranges::any_of(updates->atomics, isRepeated)) return false;
    shareExtremaInBlock(*barrier, *updates);
    return true;
  }

  Function& entry_;
  analysis::PointsTo pointsTo_;
  Nondeterminism nondeterminism_;
  Activity activity_;
};

}  // namespace

void rewriteAtomicUpdates(Function& entry, const Parameters& inputs) {
  if (collect(entry.body(), offeredBy).empty()) return;
  while (Rewriter(entry, inputs).rewriteFirst()) {
  }
}

}  // namespace unweave::autodiff
