#include "autodiff/kernel/ForwardOrder.h"

#include "analysis/control/Loops.h"
#include "analysis/index/IndexExpr.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// Whether an index is the counter plus what stays the same throughout the loop.
bool followsCounter(const Value* index, const Value* counter) {
  if (index == counter) return true;
  const Op* op = index->op();
  if (!op || !(op->is(Opcode::Add) || op->is(Opcode::SExt) || op->is(Opcode::ZExt))) return false;
  Values varying = op->operands();
  std::erase_if(varying, [&](const Value* operand) { return !counter->region()->defines(operand); });
  return varying.size() == 1 && followsCounter(varying[0], counter);
}

/// The element, of an array that the counter walks through, within which an access stays. Null if there is none.
const Value* elementOf(const Op& access, const Value* counter) {
  auto [element, offset] = analysis::splitAddress(access);
  const Op* step = element->definedBy(Opcode::PtrAdd);
  bool walks = step && !counter->region()->defines(step->operand(0)) && followsCounter(step->operand(1), counter);
  bool fits = walks && offset >= 0 && offset <= step->attributes.scale - byteSize(accessedType(access));
  return fits ? element : nullptr;
}

}  // namespace

bool hasIndependentAccesses(Op& loop, const analysis::PointsTo& pointsTo) {
  auto limit = analysis::limitOf(loop);
  if (!limit || !limit->isOnlyExit || (deepTraits(loop) & (trait::Orders | trait::Convergent))) return false;
  // A counter that came round to a value again would never end the loop.
  const Value* counter = limit->counter.carried.argument();
  std::vector<Op*> accesses = collect(loop.region(), &Op::isAccess);
  auto isAddition = [](const Op* op) { return op->is(Opcode::AtomicAdd) && op->result()->isUnused(); };
  for (const Op* write : accesses) {
    if (!write->stores()) continue;
    const Value* element = write->is(Opcode::Store) ? elementOf(*write, counter) : nullptr;
    for (const Op* other : accesses) {
      if ((isAddition(write) && isAddition(other)) || !pointsTo.mayOverlap(*write, *other)) continue;
      if (!element || elementOf(*other, counter) != element) return false;
    }
  }
  return true;
}

void runInForwardOrder(Op& loop, Op& mirror, Value* iteration, const Cloner& standIns) {
  Carried counter = analysis::limitOf(loop)->counter.carried;
  Builder end = Builder::atEnd(mirror.region()).at(loop.location);
  Carried number = addCarried(mirror, end.zero(iteration->type())), copy = addCarried(mirror, counter.initial());
  number.setNext(end.emit(Opcode::Add, {number.argument(), end.integer(iteration->type(), 1)}, flag::NoSignedWrap));
  iteration->replaceUsesWith(number.argument());
  if (standIns.contains(counter.argument())) standIns[counter.argument()]->replaceUsesWith(copy.argument());

  Cloner control(loop.function());
  control.map(counter.argument(), copy.argument());
  copy.argument()->name = counter.argument()->name;
  copy.setNext(control.clone(*counter.next()->op(), end).result());
  mirror.setOperand(0, loop.operand(0));
  mirror.region().yield().setOperand(0, control.clone(*loop.region().yield().operand(0)->op(), end).result());
}

}  // namespace unweave::autodiff
