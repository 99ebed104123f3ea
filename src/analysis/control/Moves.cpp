#include "analysis/control/Moves.h"

#include "ir/Builder.h"

namespace unweave::analysis {

using namespace ir;

std::vector<Move> movesOf(Op& op) {
  if (op.is(Opcode::Select)) return {{op.operand(1), op.result()}, {op.operand(2), op.result()}};
  if (op.info().shape == Shape::Shuffle) return {{op.operand(1), op.result()}};
  std::vector<Move> moves;
  for (size_t i = 0; i < op.numResults() && !op.regions().empty(); ++i) {
    if (op.is(Opcode::If)) {
      for (const auto& region : op.regions()) moves.push_back({region->yield().operand(i), op.result(i)});
      continue;
    }
    Carried carried{op, i};
    for (Value* side : {carried.initial(), carried.next()}) moves.push_back({side, carried.argument()});
    moves.push_back({carried.argument(), carried.result()});
  }
  return moves;
}

}  // namespace unweave::analysis
