#include "analysis/control/Loops.h"

#include "ir/Expr.h"

namespace unweave::analysis {

using namespace ir;

namespace {

std::optional<LoopLimit> limitInComparison(Op& loop, const Op& compare) {
  bool isSigned = compare.is(Opcode::SLt) || compare.is(Opcode::SLe);
  bool isInclusive = compare.is(Opcode::SLe) || compare.is(Opcode::ULe);
  if (!isSigned && !isInclusive && !compare.is(Opcode::ULt)) return std::nullopt;
  for (size_t i = 0; i < loop.numResults(); ++i) {
    auto counter = inductionOf(Carried{loop, i});
    if (!counter || !isInteger(loop.result(i)->type())) continue;
    for (bool countsDown : {false, true}) {
      Value* limit = compare.operand(!countsDown);
      if (compare.operand(countsDown) == counter->carried.next() && !loop.region().defines(limit))
        return LoopLimit{*counter, limit, countsDown, isInclusive, isSigned, true};
    }
  }
  return std::nullopt;
}

/// Looks for a comparison that must hold for `go` to be true.
std::optional<LoopLimit> limitImpliedBy(Op& loop, const Value* go) {
  const Op* op = go->op();
  if (!op) return std::nullopt;
  Values implied;
  if (op->is(Opcode::And)) {
    implied = op->operands();
  } else if (op->is(Opcode::If)) {
    for (unsigned side : {0, 1})
      if (op->region(1 - side).yield().operand(go->index())->is(0))
        implied.push_back(op->region(side).yield().operand(go->index()));
  } else {
    return limitInComparison(loop, *op);
  }
  for (const Value* condition : implied) {
    if (auto limit = limitImpliedBy(loop, condition)) {
      limit->isOnlyExit = false;
      return limit;
    }
  }
  return std::nullopt;
}

}  // namespace

unsigned loopDepth(const Op& op) {
  unsigned depth = 0;
  for (const Op* outer = op.parentOp(); outer; outer = outer->parentOp()) depth += outer->is(Opcode::Loop);
  return depth;
}

std::optional<Induction> inductionOf(Carried carried) {
  const Op* update = carried.next()->op();
  if (!update || !(update->is(Opcode::Add) || update->is(Opcode::Sub) || update->is(Opcode::PtrAdd)))
    return std::nullopt;
  unsigned self = update->is(Opcode::Add) && update->operand(1) == carried.argument();
  Value* step = update->operand(1 - self);
  if (update->operand(self) != carried.argument() || carried.loop.region().defines(step)) return std::nullopt;
  if (update->is(Opcode::PtrAdd)) return Induction{carried, step, update->attributes.scale, false};
  return Induction{carried, step, update->is(Opcode::Sub) ? -1 : 1, !update->hasFlag(flag::NoSignedWrap)};
}

std::optional<Induction> inductionOf(const Value* value) {
  Op* loop = value->isArgument() ? value->region()->parentOp() : nullptr;
  return loop ? inductionOf(Carried{*loop, value->index()}) : std::nullopt;
}

Value* valueInIteration(const Builder& at, const Induction& induction, Value* initial, Value* step, Value* iteration) {
  Type type = initial->type() == Type::Ptr ? Type::I64 : initial->type();
  Value* distance = at.emit(Opcode::Mul, {at.resize(iteration, type, true), at.resize(step, type, true)});
  if (initial->type() == Type::Ptr) return at.ptrAdd(initial, distance, induction.scale);
  return at.emit(induction.scale < 0 ? Opcode::Sub : Opcode::Add, {initial, distance});
}

std::optional<LoopLimit> limitOf(Op& loop) { return limitImpliedBy(loop, loop.region().yield().operand(0)); }

Value* emitTripCount(Op& loop) {
  auto limit = limitOf(loop);
  if (!limit || !limit->isOnlyExit || !limit->isSigned || limit->counter.mayWrap) return nullptr;
  const Induction& counter = limit->counter;
  if (!counter.step->isConstant() || counter.step->type() == Type::I64) return nullptr;
  int64_t stride = counter.step->asInteger() * counter.scale * (limit->countsDown ? -1 : 1);
  if (stride <= 0) return nullptr;

  Builder at(loop);
  auto wide = [&](Value* value) { return Expr(at, at.resize(value, Type::I64, true)); };
  Expr first = wide(counter.carried.initial()), last = wide(limit->limit);
  Expr distance = limit->countsDown ? first - last : last - first;
  Expr count = (distance + static_cast<double>(stride - !limit->isInclusive)) / static_cast<double>(stride);
  return at.select(loop.operand(0), count.apply(Opcode::SMax, 1), count.like(0));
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

}  // namespace unweave::analysis
