// Control flow that holds a barrier and may divide the block becomes a predicate on the work between the barriers:
//
//   if c { A; barrier; B }       =>   if c { A }; barrier; if c { B }
//   loop go { A; barrier; B }    =>   loop while any thread is active { if active { A }; barrier; if active { B } }
//
// Pure work stays unpredicated where it can. A nested branch or loop whose condition is then still uniform, and known
// to every thread, keeps its form, and so its counters stay uniform.
#include "transform/prepare/UniformBarriers.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "analysis/control/Nesting.h"
#include "analysis/control/Uniformity.h"
#include "ir/Builder.h"
#include "rewrite/build/Export.h"

namespace unweave::transform {

using namespace ir;

namespace {

bool holdsBarrier(const Op& op) { return analysis::isOrHolds(op, analysis::isBlockBarrier); }

/// The values that a thread lacks when it passes through `divergent` without doing its work.
std::unordered_set<const Value*> partialValues(const Op& divergent) {
  std::unordered_set<const Value*> partial;
  auto isPartial = [&](const Value* value) { return value->isUndefined() || partial.contains(value); };
  auto isInside = [&](const Op& op) {
    return std::ranges::any_of(divergent.regions(), [&](const auto& region) { return region->encloses(&op.parent()); });
  };
  for (size_t known = -1; known != partial.size();) {
    known = partial.size();
    walk(divergent.function().body(), [&](Op& op) {
      bool isPredicated = !op.isPure() && isInside(op) && !holdsBarrier(op);
      for (size_t i = 0; i < op.numResults(); ++i) {
        Values inputs = op.operands();
        if (op.is(Opcode::Loop)) {
          Carried carried{op, i};
          inputs = {op.operand(0), op.region().yield().operand(0), carried.initial(), carried.next()};
        } else if (op.is(Opcode::If)) {
          for (const auto& region : op.regions()) inputs.push_back(region->yield().operand(i));
        }
        if (!isPredicated && std::ranges::none_of(inputs, isPartial)) continue;
        partial.insert(op.result(i));
        if (op.is(Opcode::Loop)) partial.insert(op.region().argument(i));
      }
    });
  }
  return partial;
}

class Predicator {
 public:
  Predicator(Op& divergent, const analysis::Uniformity& uniformity) {
    std::unordered_set<const Value*> partial = partialValues(divergent);
    auto isKnown = [&](const Value* value) { return !value->isUndefined() && !partial.contains(value); };
    for (const auto& region : divergent.regions()) {
      walk(*region, [&](const Op& op) {
        bool staysOutside = op.isPure() ? isKnown(op.result())
                                        : !op.regions().empty() && holdsBarrier(op) &&
                                              uniformity.hasUniformCondition(op) && isKnown(op.operand(0)) &&
                                              (op.is(Opcode::If) || isKnown(op.region().yield().operand(0)));
        if (staysOutside) runByAll_.insert(&op);
      });
    }
  }

  /// Rewrites an operation that holds a barrier, for the whole block to run. `active` says which threads did before.
  void widen(Op& op, Value* active) {
    Builder at(op);
    if (op.is(Opcode::BarrierCount)) {
      op.setOperand(0, both(at, active, op.operand(0)));
    } else if (runByAll_.contains(&op)) {
      // With no thread active, nothing vouches for the loop's bounds.
      if (op.is(Opcode::Loop)) op.setOperand(0, both(at, any(at, active), op.operand(0)));
      for (const auto& region : op.regions()) predicate(*region, active);
    } else if (op.is(Opcode::If)) {
      flattenIf(op, active);
    } else if (op.is(Opcode::Loop)) {
      flattenLoop(op, active);
    }
  }

 private:
  static Value* both(const Builder& at, Value* a, Value* b) { return at.emit(Opcode::And, {a, b}); }

  static Value* any(const Builder& at, Value* condition) {
    return at.emit(Opcode::Ne, {at.emit(Opcode::BarrierCount, {condition}), at.zero(Type::I32)});
  }

  void flattenIf(Op& branch, Value* active) {
    Builder at(branch);
    Value* condition = branch.operand(0);
    for (unsigned side : {0, 1}) {
      predicate(branch.region(side), both(at, active, side == 0 ? condition : at.emit(Opcode::Not, {condition})));
      for (Op* op : branch.region(side).ops()) op->moveBefore(branch);
    }
    Values results;
    for (size_t i = 0; i < branch.numResults(); ++i)
      results.push_back(at.select(condition, branch.region(0).yield().operand(i), branch.region(1).yield().operand(i)));
    branch.replaceWith(results);
  }

  void flattenLoop(Op& loop, Value* active) {
    Builder before(loop), end = Builder::atEnd(loop.region());
    Carried running = addCarried(loop, both(before, active, loop.operand(0)));
    loop.setOperand(0, any(before, running.initial()));
    predicate(loop.region(), running.argument());
    for (size_t i = 0; i < running.index; ++i) {
      Carried carried{loop, i};
      carried.setNext(end.select(running.argument(), carried.next(), carried.argument()));
    }
    running.setNext(both(end, running.argument(), loop.region().yield().operand(0)));
    loop.region().yield().setOperand(0, any(end, running.next()));
  }

  void predicate(const Region& region, Value* active) {
    Op* guard = nullptr;
    for (Op* op : region.ops()) {
      if (holdsBarrier(*op)) {
        if (guard) exportResults(*std::exchange(guard, nullptr));
        widen(*op, active);
      } else if (runByAll_.contains(op)) {
        if (guard) op->moveBefore(*guard);
      } else {
        if (!guard) guard = &Builder(*op).createIf(active);
        op->moveBefore(guard->region(0).yield());
      }
    }
    if (guard) exportResults(*guard);
  }

  static void exportResults(Op& guard) {
    for (const Op* op : guard.region(0).ops())
      for (Value* value : op->results())
        rewrite::exportFrom(guard.region(0), value, guard.function().undefined(value->type()));
  }

  std::unordered_set<const Op*> runByAll_;
};

Op* findDivergent(const Region& region, const analysis::Uniformity& uniformity) {
  for (Op& op : region) {
    if (op.regions().empty() || !holdsBarrier(op)) continue;
    if (!op.is(Opcode::Launch) && !uniformity.hasUniformCondition(op)) return &op;
    for (const auto& nested : op.regions())
      if (Op* found = findDivergent(*nested, uniformity)) return found;
  }
  return nullptr;
}

}  // namespace

void makeBarriersUniform(Function& function) {
  for (Op* marker : collect(function.body(), Opcode::Exit)) marker->erase();
  while (true) {
    analysis::Uniformity uniformity(function);
    Op* divergent = findDivergent(function.body(), uniformity);
    if (!divergent) return;
    Predicator(*divergent, uniformity).widen(*divergent, function.boolean(true));
  }
}

}  // namespace unweave::transform
