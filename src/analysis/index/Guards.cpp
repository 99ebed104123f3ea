#include "analysis/index/Guards.h"

namespace unweave::analysis {

using namespace ir;

namespace {

void addGuards(const Value* condition, bool truth, std::vector<Guard>& guards) {
  const Op* op = condition->op();
  if (!op) return;
  if (op->is(Opcode::Not)) return addGuards(op->operand(0), !truth, guards);
  if (op->is(truth ? Opcode::And : Opcode::Or))
    for (const Value* operand : op->operands()) addGuards(operand, truth, guards);
  if (op->info().shape != Shape::IntCompare || op->operand(0)->type() == Type::Ptr) return;

  auto addOrder = [&](Value* low, Value* high, bool isStrict, bool isSigned) {
    guards.push_back({low, high, true, isStrict, isSigned});
    guards.push_back({high, low, false, isStrict, isSigned});
  };
  Value *x = op->operand(!truth), *y = op->operand(truth);
  if (op->is(truth ? Opcode::Eq : Opcode::Ne)) {
    addOrder(x, y, false, true);
    addOrder(y, x, false, true);
  } else if (std::optional<Guard> order = orderIn(condition, truth)) {
    addOrder(x, y, order->isStrict, order->isSigned);
  }
}

}  // namespace

std::optional<Guard> orderIn(const Value* condition, bool truth) {
  const Op* op = condition->op();
  if (!op || op->info().shape != Shape::IntCompare || op->has(trait::Commutative) ||
      op->operand(0)->type() == Type::Ptr)
    return std::nullopt;
  bool isStrict = op->is(Opcode::SLt) || op->is(Opcode::ULt), isSigned = op->is(Opcode::SLt) || op->is(Opcode::SLe);
  return Guard{op->operand(!truth), op->operand(truth), true, isStrict == truth, isSigned};
}

std::vector<Guard> guardsAround(const Region& place) {
  std::vector<Guard> guards;
  for (const Region* region = &place; region->parentOp() && !region->parentOp()->is(Opcode::Launch);) {
    const Op& outer = *region->parentOp();
    addGuards(outer.operand(0), region == &outer.region(0), guards);
    region = &outer.parent();
  }
  // Widening never makes a value smaller, so an upper limit holds for the narrow one too.
  for (Guard guard : std::vector(guards)) {
    const Op* cast = guard.value->op();
    if (!guard.isUpper || !cast || !(cast->is(Opcode::SExt) || cast->is(Opcode::ZExt))) continue;
    guard.value = cast->operand(0);
    guards.push_back(guard);
  }
  return guards;
}

std::unordered_set<const Value*> guardedAt(const Region& place) {
  std::unordered_set<const Value*> guarded;
  for (const Guard& guard : guardsAround(place)) guarded.insert(guard.value);
  return guarded;
}

}  // namespace unweave::analysis
