#include "autodiff/Chain.h"

#include "autodiff/Rules.h"
#include "ir/Idioms.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

Value* emitPartial(Op& op, unsigned operand) {
  Op& next = *op.next();
  Value* slope = partial(Builder::after(op), op, operand);
  for (Op* added = op.next(); added != &next; added = added->next())
    if (added->is(Opcode::FAdd) || added->is(Opcode::FSub) || added->is(Opcode::FMul))
      added->attributes.flags |= flag::Contract | flag::Reassociate;
  return slope;
}

}  // namespace

Value* chain(const Builder& at, Op& op, unsigned operand, Value* derivative, Type wanted) {
  if (op.is(Opcode::Surrogate)) return operand == 1 ? derivative : nullptr;
  if (op.is(Opcode::Bitcast) || (op.is(Opcode::FloatCast) && isHalf(op.result()->type()))) return derivative;
  if (op.is(Opcode::Select) && isInteger(op.result()->type())) {
    Value* zero = at.zero(wanted);
    return at.select(op.operand(0), operand == 1 ? derivative : zero, operand == 1 ? zero : derivative);
  }
  if (!isDifferentiable(op, operand)) return nullptr;
  Value* slope = emitPartial(op, operand);
  derivative = converted(at, derivative, slope->type());
  return converted(at, slope->is(1) ? derivative : at.emit(Opcode::ZeroWinsMul, {derivative, slope}), wanted);
}

Value* sum(const Builder& at, Value* a, Value* b) {
  if (!a || !b) return a ? a : b;
  return at.emit(Opcode::FAdd, {a, b}, flag::Contract | flag::Reassociate);
}

}  // namespace unweave::autodiff
