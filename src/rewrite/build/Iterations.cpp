#include "rewrite/build/Iterations.h"

#include "ir/Expr.h"

namespace unweave::rewrite {

using namespace ir;
using analysis::Induction;

namespace {

/// Emits the number of iterations before the loop, as an i64, if it follows from the limit. Otherwise returns null.
Value* emitTripCount(Op& loop) {
  auto limit = analysis::limitOf(loop);
  if (!limit || !limit->isOnlyExit || !limit->counter.step->isConstant()) return nullptr;
  const Induction& counter = limit->counter;
  auto stride = static_cast<int64_t>(Bits(counter.step->asInteger()) * counter.scale * (limit->countsDown ? -1 : 1));
  // Counting by one from zero to below a limit cannot wrap, whatever the type.
  bool isPlain = counter.carried.initial()->is(0) && stride == 1 && !limit->countsDown && !limit->isInclusive;
  if (!isPlain && (!limit->isSigned || counter.mayWrap || counter.step->type() == Type::I64 || stride <= 0))
    return nullptr;

  Builder at(loop);
  auto wide = [&](Value* value) { return Expr(at, at.resize(value, Type::I64, limit->isSigned || !counter.mayWrap)); };
  Expr first = wide(counter.carried.initial()), last = wide(limit->limit);
  Expr distance = limit->countsDown ? first - last : last - first;
  Expr count = (distance + static_cast<double>(stride - !limit->isInclusive)) / static_cast<double>(stride);
  return at.select(loop.operand(0), count.apply(Opcode::SMax, 1), count.like(0));
}

}  // namespace

Value* valueInIteration(const Builder& at, const Induction& induction, Value* initial, Value* step, Value* iteration) {
  Type type = initial->type() == Type::Ptr ? Type::I64 : initial->type();
  step = step->isConstant() ? at.integer(type, step->asInteger()) : at.resize(step, type, true);
  Value* distance = at.emit(Opcode::Mul, {at.resize(iteration, type, true), step});
  if (initial->type() == Type::Ptr) return at.ptrAdd(initial, distance, induction.scale);
  return at.emit(induction.scale < 0 ? Opcode::Sub : Opcode::Add, {initial, distance});
}

Value* countIterations(Op& loop, Type type) {
  Builder before(loop);
  if (Value* count = emitTripCount(loop)) return before.resize(count, type, true);
  Carried count = addCarried(loop, before.zero(type));
  count.setNext(
      Builder::atEnd(loop.region()).emit(Opcode::Add, {count.argument(), before.integer(type, 1)}, flag::NoSignedWrap));
  count.result()->name = "iterations";
  return count.result();
}

}  // namespace unweave::rewrite
