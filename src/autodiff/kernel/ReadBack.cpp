#include "autodiff/kernel/ReadBack.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "ir/Clone.h"
#include "rewrite/build/Iterations.h"
#include "rewrite/guards/Ownership.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

constexpr unsigned kDeepestAddress = 8;

std::optional<Carried> stateStoredBy(const Op& store) {
  Op& loop = *store.parentOp();
  Value* value = store.operand(1);
  if (!loop.is(Opcode::Loop) || !isFullFloat(value->type()) || !value->op() || value->region() != &loop.region())
    return std::nullopt;
  for (size_t i = 0; i < loop.numResults(); ++i)
    if (Carried{loop, i}.next() == value) return Carried{loop, i};
  return std::nullopt;
}

bool followsFromCounters(const Value* value, const Region& body, unsigned depth = kDeepestAddress) {
  if (!body.defines(value)) return true;
  if (value->isArgument()) return analysis::inductionOf(value).has_value();
  return depth > 0 && value->op()->isPure() && std::ranges::all_of(value->op()->operands(), [&](const Value* operand) {
           return followsFromCounters(operand, body, depth - 1);
         });
}

/// Computes such a value again, for this iteration or the one before it.
Value* recompute(const Builder& at, Value* value, const Region& body, bool isForPrevious, Cloner& copies) {
  if (!body.defines(value) || copies.contains(value)) return copies[value];
  if (value->isArgument()) {
    analysis::Induction counter = *analysis::inductionOf(value);
    return isForPrevious ? rewrite::valueInIteration(at, counter, value, counter.step, at.integer(Type::I32, -1))
                         : value;
  }
  for (Value* operand : value->op()->operands())
    copies.map(operand, recompute(at, operand, body, isForPrevious, copies));
  return copies.clone(*value->op(), at).result();
}

}  // namespace

std::vector<Op*> storesOfStates(const Op& launch, const analysis::PointsTo& pointsTo) {
  std::vector<Op*> stores = collect(launch.region(), [&](const Op& op) {
    if (!op.is(Opcode::Store) || op.hasFlag(flag::Volatile) || !stateStoredBy(op)) return false;
    const Value* buffer = pointsTo.of(op.operand(0)).single();
    return buffer && buffer->isArgument() &&
           std::ranges::none_of(rewrite::accessesTo(buffer, launch.region(), pointsTo), &Op::loads) &&
           analysis::limitOf(*op.parentOp()) && followsFromCounters(op.operand(0), op.parent());
  });
  // One store of a state is enough.
  Values states;
  std::erase_if(stores, [&](const Op* store) {
    states.push_back(store->operand(1));
    return std::ranges::count(states, store->operand(1)) > 1;
  });
  return stores;
}

std::vector<const Op*> readBack(Op& store) {
  Carried state = *stateStoredBy(store), counter = analysis::limitOf(state.loop)->counter.carried;
  const Region& body = state.loop.region();
  std::vector<const Op*> loads;
  auto load = [&](const Builder& at, bool isForPrevious) {
    Cloner copies(store.function());
    Value* stored = at.load(state.next()->type(), recompute(at, store.operand(0), body, isForPrevious, copies));
    loads.push_back(stored->op());
    return stored;
  };
  Builder start = Builder::atStart(body).at(store.location);
  Value* before = start.ifElse(
      start.emit(Opcode::Eq, {counter.argument(), counter.initial()}),
      [&](const Builder&) { return Values{state.initial()}; },
      [&](const Builder& later) { return Values{load(later, true)}; })[0];
  Value* after = load(start, false);
  before->name = state.argument()->name;
  after->name = state.next()->name;
  state.argument()->replaceUsesWith(before);
  state.next()->replaceUsesWith(after);
  return loads;
}

}  // namespace unweave::autodiff
