#include "transform/grid/Registers.h"

#include "ir/Clone.h"
#include "ir/Idioms.h"
#include "rewrite/build/Export.h"

namespace unweave::transform::grid {

using namespace ir;

namespace {

/// About what it costs to store a value, load it, and save it for the reverse sweep.
constexpr unsigned kMostRecomputed = 40;

/// An index that several values are computed from is better stored in their place.
unsigned costOfStoring(const Value* value) {
  bool isCommonIndex = isInteger(value->type()) && value->type() != Type::Bool && value->users().size() > 1;
  return isCommonIndex ? kMostRecomputed / 3 : kMostRecomputed + 1;
}

/// The operation around `user` before which its operands are fetched. It stands under the phase's mask, so that an idle
/// thread fetches nothing, but in no loop.
Op& anchorOf(Op& user, const Op& phase) {
  Op* anchor = &user;
  while (anchor->parentOp() != &phase &&
         !(anchor->parentOp()->is(Opcode::If) && anchor->parentOp()->parentOp() == &phase))
    anchor = anchor->parentOp();
  return *anchor;
}

template <class Operand>
Value* recompute(const Op& op, Op& position, Operand&& operand) {
  Cloner cloner(op.function());
  for (Value* original : op.operands()) cloner.map(original, operand(original));
  return cloner.clone(op, Builder(position)).result();
}

}  // namespace

void Registers::assign(const Builder& at, const Value* variable, Value* value) {
  Value*& slot = slots_[variable];
  if (!slot) {
    std::string name = variable->name.empty() ? value->name : variable->name;
    slot = scratch_.allocate(name.empty() ? "carried" : name + "_carried", scratch_.threads(),
                             byteSize(storedType(value->type())));
  }
  // A thread that stores nothing may still load the slot, to discard what it finds.
  bool isMasked = !at.position().parentOp()->is(Opcode::Launch) && !variable->isArgument();
  if (isMasked || value->isUndefined()) slot->op()->attributes.flags |= flag::Zeroed;
  if (!value->isUndefined()) storeAny(at, address(at, variable), value);
}

void Registers::connectPhases() {
  for (Op* user : collect(launch_.region(), [](const Op&) { return true; })) {
    const Op* phase = phaseOf(user->parent());
    for (size_t i = 0; i < user->operands().size(); ++i) {
      Value* operand = user->operand(i);
      if (isVisible(operand, *user)) continue;
      user->setOperand(i, phase ? inPhase(operand, anchorOf(*user, *phase)) : onHost(operand, *user));
    }
  }
}

Op* Registers::phaseOf(const Region& region) const {
  Op* op = region.parentOp();
  while (op && !op->is(Opcode::Launch)) op = op->parentOp();
  return op == &launch_ ? nullptr : op;
}

bool Registers::isVisible(const Value* value, const Op& user) const {
  if (value->isLiteral()) return true;
  return value->region()->encloses(&user.parent()) && (!hasSlot(value) || phaseOf(*value->region()));
}

Value* Registers::onHost(Value* value, Op& user) {
  if (isVisible(value, user)) return value;
  Value*& copy = copies_[{&user.parent(), value}];
  if (copy) return copy;
  const Op& op = *value->op();
  if (!op.has(trait::DeviceOnly))
    return copy = recompute(op, user, [&](Value* operand) { return onHost(operand, user); });
  unsigned first = op.is(Opcode::BlockDim) ? launch_operand::Block : launch_operand::Grid;
  return copy = Builder(user).resize(launch_.operand(first + op.attributes.axis), Type::I32, true);
}

Value* Registers::inPhase(Value* value, Op& anchor) {
  if (isVisible(value, anchor)) return value;
  Value*& copy = copies_[{&anchor.parent(), value}];
  if (!copy) {
    copy = obtain(value, anchor);
    copy->name = value->name;
  }
  return copy;
}

Value* Registers::obtain(Value* value, Op& anchor) {
  bool isRecomputed = !hasSlot(value) && value->op()->isPure() &&
                      (value->type() == Type::Ptr || costOfRecomputing(value) <= kMostRecomputed);
  if (isRecomputed) return recompute(*value->op(), anchor, [&](Value* operand) { return inPhase(operand, anchor); });
  if (phaseOf(*value->region()) == phaseOf(anchor.parent()))  // under another mask
    return rewrite::visibleIn(anchor.parent(), value);
  if (value->type() == Type::Ptr) internalError("a pointer would be stored to cross a grid barrier");
  if (!hasSlot(value)) assign(Builder::after(*value->op()), value, value);
  // Ahead of any store to the slot.
  Builder start = Builder::atStart(anchor.parent()).at(anchor.location);
  return loadAny(start, value->type(), address(start, value));
}

unsigned Registers::costOfRecomputing(const Value* value) {
  if (hasSlot(value)) return infoOf(Opcode::Load).cost;
  if (levels_.isKnownToHost(value) || value->op()->has(trait::Allocates)) return 0;
  if (auto known = costs_.find(value); known != costs_.end()) return known->second;
  const Op& op = *value->op();
  if (!op.isPure()) return costOfStoring(value);
  unsigned cost = op.info().cost;
  for (const Value* operand : op.operands())
    if (cost <= kMostRecomputed) cost += costOfRecomputing(operand);
  return costs_[value] = cost;
}

Value* Registers::address(const Builder& at, const Value* variable) const {
  Value* slot = slots_.at(variable);
  return at.ptrAdd(slot, rankInGrid(at), slot->op()->attributes.stride);
}

}  // namespace unweave::transform::grid
