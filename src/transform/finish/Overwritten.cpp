// Only the first action to touch a buffer is asked, and only if it stands at the top level, where it is sure to run.
#include "transform/finish/Overwritten.h"

#include <algorithm>

#include "analysis/control/Nesting.h"
#include "ir/Expr.h"
#include "rewrite/guards/Coverage.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::transform {

using namespace ir;

namespace {

class Tester {
 public:
  explicit Tester(Function& entry) : entry_(entry), pointsTo_(entry) {}

  /// A host boolean.
  Value* emitIsReplaced(Value* buffer) const {
    auto touches = [&](const Op& op) { return reaches(op, buffer, false); };
    auto reads = [&](const Op& op) { return reaches(op, buffer, true); };
    std::vector<Op*> ops = entry_.body().ops();
    auto first = std::ranges::find_if(ops, [&](const Op* op) { return analysis::isOrHolds(*op, touches); });
    if (first == ops.end() || analysis::isOrHolds(**first, reads)) return entry_.boolean(false);
    Op& action = **first;
    if (action.is(Opcode::Launch)) return emitIsCovered(action, buffer);
    if (!(action.is(Opcode::Copy) || action.is(Opcode::Fill)) || action.operand(0) != buffer)
      return entry_.boolean(false);
    Builder at(action);
    return Expr(at, action.operand(2)) >= Expr(at, at.emit(Opcode::Extent, {buffer}));
  }

 private:
  bool reaches(const Op& op, const Value* buffer, bool toRead) const {
    return std::ranges::any_of(memoryEffectsOf(op), [&](const MemoryEffect& effect) {
      const analysis::PointsToSet& address = pointsTo_.of(effect.pointer);
      return (effect.reads || !toRead) && (address.isUnknown || address.contains(buffer));
    });
  }

  /// By all the stores together, or by those of one region.
  Value* emitIsCovered(Op& launch, Value* buffer) const {
    std::vector<std::vector<Op*>> choices = {rewrite::accessesTo(buffer, launch.region(), pointsTo_)};
    for (Op* store : std::vector(choices[0])) {
      if (choices.size() == 1 || &choices.back().back()->parent() != &store->parent()) choices.emplace_back();
      choices.back().push_back(store);
    }
    if (choices.size() == 2) choices.pop_back();
    Builder at(launch);
    Expr isCovered(at, at.boolean(false));
    for (const std::vector<Op*>& stores : choices) {
      std::optional<rewrite::Span> span = rewrite::emitCoveredSpan(launch, buffer, stores);
      if (!span) continue;
      Expr extent(at, at.emit(Opcode::Extent, {buffer}));
      isCovered = isCovered |
                  (extent.with(span->isValid) & (extent.with(span->begin) <= 0) & (extent.with(span->end) >= extent));
    }
    return isCovered;
  }

  Function& entry_;
  analysis::PointsTo pointsTo_;
};

}  // namespace

void reduceToOverwriteTests(Function& entry) {
  Tester tester(entry);
  std::vector<std::pair<unsigned, Value*>> tests;
  for (Value* parameter : entry.body().arguments())
    if (parameter->type() == Type::Ptr) tests.emplace_back(parameter->index(), tester.emitIsReplaced(parameter));
  auto isAction = [](const Op& op) {
    return !analysis::launchAround(op) && op.has(trait::Writes | trait::Acts) && op.numResults() == 0;
  };
  for (Op* action : collect(entry.body(), isAction)) action->erase();

  Value* answers = entry.addParameter(Type::Ptr, "is_replaced", {Layout::of(Type::I8), true, {}}, {Role::Residual});
  Builder end = Builder::atEnd(entry.body());
  std::vector<Op*> stores;
  for (auto [index, test] : tests) {
    if (test->is(0)) continue;
    stores.push_back(
        &end.store(end.ptrAdd(answers, end.integer(Type::I32, index), 1), end.resize(test, Type::I8, false)));
    stores.back()->attributes.flags = flag::OnHost;
  }
  rewrite::removeDeadCode(entry);
  // What the host reads may have been written by what has gone, and a loop may have ended only by failing.
  auto isDoubtful = [](const Op& op) { return op.is(Opcode::Loop) || op.has(trait::Reads | trait::Acts); };
  if (collect(entry.body(), isDoubtful).empty()) return;
  for (Op* store : stores) store->erase();
  rewrite::removeDeadCode(entry);
}

}  // namespace unweave::transform
