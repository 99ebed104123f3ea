#include "analysis/control/Moves.h"

#include "ir/Builder.h"

namespace unweave::analysis {

using namespace ir;

Values choicesOf(const Value* value) {
  Op* op = value->definer();
  if (!op) return {};
  size_t index = value->index();
  switch (op->opcode()) {
    case Opcode::Select: return {op->operand(1), op->operand(2)};
    case Opcode::If: return {op->region(0).yield().operand(index), op->region(1).yield().operand(index)};
    case Opcode::Loop: return {Carried{*op, index}.initial(), Carried{*op, index}.next()};
    default: return {};
  }
}

std::vector<Move> movesOf(Op& op) {
  if (op.info().shape == Shape::Shuffle) return {{op.operand(1), op.result()}};
  std::vector<Move> moves;
  for (size_t i = 0; i < op.numResults(); ++i) {
    Value* chosen = op.is(Opcode::Loop) ? op.region().argument(i) : op.result(i);
    for (Value* choice : choicesOf(chosen)) moves.push_back({choice, chosen});
    if (op.is(Opcode::Loop)) moves.push_back({chosen, op.result(i)});
  }
  return moves;
}

}  // namespace unweave::analysis
