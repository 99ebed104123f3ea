#include "analysis/control/Loops.h"

namespace unweave::analysis {

using namespace ir;

namespace {

std::optional<LoopLimit> limitInComparison(Op& loop, const Op& compare) {
  bool isSigned = compare.is(Opcode::SLt) || compare.is(Opcode::SLe);
  bool isInclusive = compare.is(Opcode::SLe) || compare.is(Opcode::ULe);
  if (!isSigned && !isInclusive && !compare.is(Opcode::ULt)) return std::nullopt;
  bool isOnlyExit = loop.region().yield().operand(0) == compare.result();
  for (size_t i = 0; i < loop.numResults(); ++i) {
    auto counter = inductionOf(Carried{loop, i});
    if (!counter || !isInteger(loop.result(i)->type())) continue;
    for (bool countsDown : {false, true}) {
      Value* limit = compare.operand(!countsDown);
      if (compare.operand(countsDown) == counter->carried.next() && !loop.region().defines(limit))
        return LoopLimit{*counter, limit, countsDown, isInclusive, isSigned, isOnlyExit};
    }
  }
  return std::nullopt;
}

void addTests(const Value* go, std::vector<Op*>& tests) {
  Op* op = go->op();
  if (!op) return;
  if (op->info().shape == Shape::IntCompare) tests.push_back(op);
  if (op->is(Opcode::And))
    for (const Value* operand : op->operands()) addTests(operand, tests);
  if (op->is(Opcode::If))
    for (unsigned side : {0, 1})
      if (op->region(1 - side).yield().operand(go->index())->is(0))
        addTests(op->region(side).yield().operand(go->index()), tests);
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

std::vector<Op*> testsOf(const Op& loop) {
  std::vector<Op*> tests;
  addTests(loop.region().yield().operand(0), tests);
  return tests;
}

std::optional<LoopLimit> limitOf(Op& loop) {
  for (const Op* test : testsOf(loop))
    if (auto limit = limitInComparison(loop, *test)) return limit;
  return std::nullopt;
}

}  // namespace unweave::analysis
