#include "cpu/plan/DeadValues.h"

#include <unordered_set>

#include "ir/Builder.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// What a value is computed from. A loop's argument and its result stand or fall together.
Values inputsOf(const Value* value) {
  Op* op = value->definer();
  if (!op) return {};
  size_t index = value->index();
  if (op->is(Opcode::If)) return {op->region(0).yield().operand(index), op->region(1).yield().operand(index)};
  if (!op->is(Opcode::Loop)) return op->operands();
  Carried carried{*op, index};
  return {carried.initial(), carried.next(), carried.argument()};
}

std::unordered_set<const Value*> liveValues(const Function& kernel) {
  Values pending;
  walk(kernel.body(), [&](const Op& op) {
    if (op.isPure() || op.is(Opcode::Yield)) return;
    if (op.is(Opcode::Loop)) pending.push_back(op.region().yield().operand(0));
    size_t needed = op.regions().empty() ? op.operands().size() : 1;
    pending.insert(pending.end(), op.operands().begin(), op.operands().begin() + needed);
  });
  std::unordered_set<const Value*> live;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value->isLiteral() || !live.insert(value).second) continue;
    for (Value* input : inputsOf(value)) pending.push_back(input);
  }
  return live;
}

}  // namespace

void removeDeadValues(Function& kernel) {
  auto live = liveValues(kernel);
  auto discard = [&](Value* value) {
    if (!live.contains(value)) value->replaceUsesWith(kernel.undefined(value->type()));
    return !live.contains(value);
  };
  for (Op* op : collect(kernel.body(), [](const Op& op) { return op.isPure() || !op.regions().empty(); })) {
    if (op->isPure()) {
      if (discard(op->result())) op->erase();
      continue;
    }
    for (size_t i = op->numResults(); i-- > 0;) {
      if (!discard(op->result(i))) continue;
      if (op->is(Opcode::If))
        eraseIfResult(*op, i);
      else if (discard(op->region().argument(i)))
        Carried{*op, i}.erase();
    }
  }
}

}  // namespace unweave::cpu
