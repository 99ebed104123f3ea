#include "rewrite/build/LoopGuard.h"

#include <algorithm>

namespace unweave::rewrite {

using namespace ir;

void absorbGuard(Op& loop, unsigned mostCost) {
  Op* guard = loop.parentOp();
  if (!guard || !guard->is(Opcode::If) || &loop.parent() != &guard->region(0) || !guard->region(1).isEmpty()) return;
  std::vector<Op*> ops = loop.parent().ops();
  auto isCheap = [&](const Op* op) { return op == &loop || (op->isPure() && op->info().cost <= mostCost); };
  if (!loop.operand(0)->is(1) || ops.back() != &loop || !std::ranges::all_of(ops, isCheap)) return;
  const Values &results = guard->region(0).yield().operands(), &skipped = guard->region(1).yield().operands();
  Values initial = loop.operands();
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]->op() != &loop) return;
    Value*& start = initial[results[i]->index() + 1];
    if (start->isUndefined()) start = skipped[i];
    if (start != skipped[i] && !skipped[i]->isUndefined()) return;
  }
  initial[0] = guard->operand(0);
  for (size_t i = 0; i < initial.size(); ++i) loop.setOperand(i, initial[i]);
  for (Op* op : ops) op->moveBefore(*guard);
  guard->replaceWith(Values(results));
}

}  // namespace unweave::rewrite
