// Every block of a norm reads the same weights, so one block is enough to clear their gradient. That holds along each
// axis of the grid on which no address depends, if the conditions that do depend on it, such as `row < rows`, are true
// throughout the first block. The host tests that.
#include "autodiff/schedule/Clearing.h"

#include <algorithm>

#include "autodiff/Shadows.h"
#include "autodiff/schedule/Skeleton.h"
#include "rewrite/guards/LaunchTest.h"

namespace unweave::autodiff::schedule {

using namespace ir;
using enum Opcode;

namespace {

using Axes = std::bitset<3>;

/// The axes of blockIdx on which a value depends, also through the conditions that choose it.
Axes axesOf(Value* value) {
  Axes axes;
  analysis::closureOf({value}, [&](const Value* next) {
    Values sources = analysis::sourcesOf(next);
    const Op* op = next->definer();
    if (op && op->is(BlockIdx)) axes.set(op->attributes.axis);
    if (op && !op->regions().empty()) sources.push_back(op->operand(0));
    if (op && op->is(Loop)) sources.push_back(op->region().yield().operand(0));
    return sources;
  });
  return axes;
}

/// Assumes that the part of a condition that depends on these axes has this truth in every thread at `place`.
bool assumeThroughout(rewrite::LaunchTest& test, Value* condition, bool truth, Axes axes, const Region& place) {
  if ((axesOf(condition) & axes).none()) return true;
  const Op* op = condition->op();
  if (!op) return false;
  if (op->is(Not)) return assumeThroughout(test, op->operand(0), !truth, axes, place);
  if (op->is(truth ? And : Or))
    return std::ranges::all_of(op->operands(), [&](Value* v) { return assumeThroughout(test, v, truth, axes, place); });
  std::optional<analysis::Guard> order = analysis::orderIn(condition, truth);
  if (!order) return false;
  analysis::Range below = test.bounds().of(order->value, place), above = test.bounds().of(order->limit, place);
  test.assume(below.conditions);
  test.assume(above.conditions);
  if (!order->isSigned) test.assumeAtMost(test.formulas().constant(0), below.low);
  test.assumeAtMost(test.formulas().add(below.high, order->isStrict), above.low);
  return true;
}

void dropRedundantBlocks(Op& clearing, Axes axes) {
  std::vector<Op*> stores = collect(clearing.region(), Store);
  for (const Op* store : stores) axes &= ~axesOf(store->operand(0));
  if (axes.none()) return;
  Builder host(clearing);
  Values grid = clearing.operands();
  for (unsigned axis = 0; axis < 3; ++axis)
    if (axes[axis]) resizeLaunch(clearing, axis, host.integer(Type::I64, 1));

  rewrite::LaunchTest test(clearing);
  bool isPossible = true;
  for (const Op* store : stores) {
    for (const Op* inner = store; inner->parentOp() != &clearing; inner = inner->parentOp()) {
      const Op& outer = *inner->parentOp();
      isPossible &=
          assumeThroughout(test, outer.operand(0), &inner->parent() == &outer.region(0), axes, outer.parent());
    }
  }
  Value* isEnough = isPossible ? test.emit() : host.boolean(false);
  for (unsigned axis = 0; axis < 3; ++axis) {
    if (!axes[axis]) continue;
    Value* fewest = host.emit(SMin, {grid[axis], host.integer(Type::I64, 1)});
    clearing.setOperand(axis, host.select(isEnough, fewest, grid[axis]));
  }
}

}  // namespace

bool areFixedReads(const Op& launch, const std::vector<Op*>& loads) {
  Skeleton skeleton(launch, loads);
  return std::ranges::all_of(loads, [](const Op* op) { return op->is(Load) && isFloat(op->result()->type()); }) &&
         std::ranges::all_of(skeleton.effects(), [&](const Op* op) { return op->is(Loop) || !skeleton.needs(*op); });
}

void emitClearing(const Builder& host, const Op& launch, const std::vector<Op*>& loads, Value* buffer,
                  Value* gradient) {
  if (loads.empty()) return;
  Op& clearing = Skeleton(launch, loads).emit(host, [&](const Op& load, const Builder& at, Value* address) {
    at.create(Store, {rebase(at, address, buffer, gradient), at.zero(load.result()->type())}, {},
              {.align = load.attributes.align});
  });
  clearing.attributes.flags |= flag::Clears;
  Axes used;
  for (const Op* index : collect(launch.region(), BlockIdx))
    if (!index->result()->isUnused()) used.set(index->attributes.axis);
  dropRedundantBlocks(clearing, used);
}

}  // namespace unweave::autodiff::schedule
