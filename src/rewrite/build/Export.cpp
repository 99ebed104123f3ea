#include "rewrite/build/Export.h"

#include <algorithm>

#include "analysis/control/Moves.h"

namespace unweave::rewrite {

using namespace ir;

namespace {

Value* resultOfIf(const Region& arm, Value* value, Value* otherwise) {
  Op& branch = *arm.parentOp();
  if (&arm == &branch.region(1)) std::swap(value, otherwise);
  const Values &ifTrue = branch.region(0).yield().operands(), &ifFalse = branch.region(1).yield().operands();
  for (size_t i = 0; i < ifTrue.size(); ++i)
    if (ifTrue[i] == value && ifFalse[i] == otherwise) return branch.result(i);
  return addIfResult(branch, value, otherwise);
}

Value* resultOfLoop(Op& loop, Value* value, Value* otherwise) {
  for (size_t i = 0; i < loop.numResults(); ++i)
    if (Carried slot{loop, i}; slot.next() == value && (otherwise->isUndefined() || slot.initial() == otherwise))
      return slot.result();
  Carried slot = addCarried(loop, otherwise);
  slot.setNext(value);
  return slot.result();
}

}  // namespace

Value* passOut(const Region& from, const Region& to, Value* value, Value* otherwise) {
  for (const Region* inner = &from; !inner->encloses(&to); inner = &inner->parentOp()->parent()) {
    Op& owner = *inner->parentOp();
    Value* result = owner.is(Opcode::If) ? resultOfIf(*inner, value, otherwise) : resultOfLoop(owner, value, otherwise);
    if (result->name.empty()) result->name = value->name;
    value = result;
  }
  return value;
}

Value* visibleIn(const Region& region, Value* value) {
  if (value->isLiteral()) return value;
  return passOut(*value->region(), region, value, region.function().undefined(value->type()));
}

void exportFrom(const Region& branch, Value* value, Value* otherwise) {
  for (Op* user : std::vector(value->users())) {
    if (branch.encloses(&user->parent())) continue;
    Value* exported = passOut(branch, branch.parentOp()->parent(), value, otherwise);
    user->setOperand(std::ranges::find(user->operands(), value) - user->operands().begin(), exported);
  }
}

Value* Companions::ofChosen(const Value* value, Type type, const OfChoice& ofChoice) {
  if (auto found = known_.find(value); found != known_.end()) return found->second;
  Values choices = analysis::choicesOf(value);
  if (choices.empty()) return nullptr;
  Op& op = *value->definer();
  Builder before(op);
  if (op.is(Opcode::Loop)) {
    // The loop takes it first, because it may depend on itself.
    Carried companion = addCarried(op, op.function().undefined(type));
    known_[op.region().argument(value->index())] = companion.argument();
    known_[op.result(value->index())] = companion.result();
    companion.setInitial(ofChoice(before, choices[0]));
    companion.setNext(ofChoice(Builder::atEnd(op.region()), choices[1]));
    return known_[value];
  }
  bool isBranch = op.is(Opcode::If);
  for (size_t side : {0, 1})
    choices[side] = ofChoice(isBranch ? Builder::atEnd(op.region(side)) : before, choices[side]);
  return known_[value] =
             isBranch ? addIfResult(op, choices[0], choices[1]) : before.select(op.operand(0), choices[0], choices[1]);
}

}  // namespace unweave::rewrite
