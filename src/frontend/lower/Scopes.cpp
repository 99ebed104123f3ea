#include "frontend/lower/Scopes.h"

#include <algorithm>

namespace unweave::frontend {
namespace {

using namespace ir;

Value* exportFrom(Op& owner, Value* value) {
  Value* undefined = owner.function().undefined(value->type());
  if (owner.is(Opcode::If)) {
    bool isInThen = value->region() == &owner.region(0);
    return addIfResult(owner, isInThen ? value : undefined, isInThen ? undefined : value);
  }
  for (size_t i = 0; i < owner.numResults(); ++i)
    if (Carried{owner, i}.next() == value) return owner.result(i);
  Carried slot = addCarried(owner, undefined);
  slot.setNext(value);
  return slot.result();
}

bool isBoolean(const Value* value, bool truth) { return value->type() == Type::Bool && value->is(truth); }

void dropUnusedResults(Op& op) {
  for (size_t i = op.numResults(); i-- > 0;) {
    if (!op.result(i)->isUnused()) continue;
    if (op.is(Opcode::If))
      eraseIfResult(op, i);
    else if (Carried{op, i}.argument()->isUnused())
      Carried{op, i}.erase();
  }
}

/// Goes backwards, so that what only dead code used is dead when it is reached. Returns whether a convergent operation
/// is in the region or follows it.
bool sweepRegion(Region& region, bool convergentFollows) {
  std::vector<Op*> ops = region.ops();
  std::ranges::reverse(ops);
  for (Op* op : ops) {
    if (op->is(Opcode::If) || op->is(Opcode::Loop)) dropUnusedResults(*op);
    if (op->is(Opcode::If))
      convergentFollows = sweepRegion(op->region(0), sweepRegion(op->region(1), convergentFollows));
    if (op->is(Opcode::Loop))
      convergentFollows = sweepRegion(op->region(), convergentFollows || (deepTraits(*op) & trait::Convergent) != 0);
    convergentFollows |= op->has(trait::Convergent);

    bool isEmptyIf = op->is(Opcode::If) && op->region(0).isEmpty() && op->region(1).isEmpty();
    bool isIdle = op->isPure() || isEmptyIf || (op->is(Opcode::Exit) && !convergentFollows);
    if (isIdle && std::ranges::all_of(op->results(), &Value::isUnused)) op->erase();
  }
  return convergentFollows;
}

}  // namespace

Value* Exports::visibleIn(const Region& region, Value* value) {
  while (!value->isLiteral() && !value->region()->encloses(&region)) {
    Value*& outside = exported_[value];
    if (!outside) {
      outside = exportFrom(*value->region()->parentOp(), value);
      if (outside->name.empty()) outside->name = value->name;
    }
    value = outside;
  }
  return value;
}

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

void sweep(Region& kernel) { sweepRegion(kernel, false); }

}  // namespace unweave::frontend
