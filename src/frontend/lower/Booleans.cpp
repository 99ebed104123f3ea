#include "frontend/lower/Booleans.h"

namespace unweave::frontend {
namespace {

using namespace ir;

bool isBoolean(const Value* value, bool truth) { return value->type() == Type::Bool && value->is(truth); }

}  // namespace

Value* negate(const Builder& builder, Value* condition) {
  // With the operands swapped.
  constexpr std::pair<Opcode, Opcode> Opposites[] = {
      {Opcode::Eq, Opcode::Ne}, {Opcode::SLt, Opcode::SLe}, {Opcode::ULt, Opcode::ULe}, {Opcode::FEq, Opcode::FNe}};
  if (Op* inverse = condition->definedBy(Opcode::Not)) return inverse->operand(0);
  for (auto [one, other] : Opposites) {
    Op* comparison = condition->op();
    if (!comparison || !(comparison->is(one) || comparison->is(other))) continue;
    bool swap = !comparison->has(trait::Commutative);
    return builder.at(comparison->location)
        .emit(comparison->is(one) ? other : one, {comparison->operand(swap), comparison->operand(!swap)});
  }
  return builder.emit(Opcode::Not, {condition});
}

Value* choose(const Builder& builder, Value* condition, Value* ifTrue, Value* ifFalse) {
  if (isBoolean(ifFalse, false))
    return isBoolean(ifTrue, true) ? condition : builder.emit(Opcode::And, {condition, ifTrue});
  if (isBoolean(ifTrue, true)) return builder.emit(Opcode::Or, {condition, ifFalse});
  if (isBoolean(ifTrue, false) || isBoolean(ifFalse, true))
    return choose(builder, negate(builder, condition), ifFalse, ifTrue);
  return builder.select(condition, ifTrue, ifFalse);
}

}  // namespace unweave::frontend
