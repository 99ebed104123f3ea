// A sum whose address does not change in a loop is kept in a register:
//
//   loop { if c { atomic_add p, v } }    =>    sum, any = loop { if c { sum += v; any = true } }
//                                              if any { atomic_add p, sum }
//
// `any` is needed because p may be wild in a thread that never adds to it.
#include "transform/kernel/Accumulate.h"

#include <algorithm>

#include "analysis/index/IndexExpr.h"
#include "analysis/memory/Effects.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"
#include "rewrite/build/Export.h"

namespace unweave::transform {

using namespace ir;
using analysis::isFloatAddition;

namespace {

constexpr size_t kMostFields = 4;

class Accumulator {
 public:
  explicit Accumulator(const Function& kernel) : pointsTo_(kernel) {
    walk(kernel.body(), [&](const Op& op) {
      if (op.isAccess() && !isFloatAddition(op)) others_.push_back(&op);
    });
  }

  /// Returns whether it could.
  bool sinkOutOfLoop(Op& addition) const {
    Op* loop = addition.parentOp();
    while (loop && !loop->is(Opcode::Loop)) loop = loop->parentOp();
    if (!loop || mayObserve(*loop, addition)) return false;
    const Region& body = loop->region();
    for (size_t i = 0; i < addition.operands().size(); ++i)
      if (i != 1 && body.defines(addition.operand(i))) return false;

    Builder at(addition);
    Carried sum = addCarried(*loop, at.zero(addition.result()->type())), any = addCarried(*loop, at.boolean(false));
    flag::Set flags = flag::Contract | (addition.hasFlag(flag::Gradient) ? flag::PartialSum : 0);
    Value* added = at.emit(Opcode::FAdd, {sum.argument(), addition.operand(1)}, flags);
    sum.setNext(rewrite::passOut(addition.parent(), body, added, sum.argument()));
    any.setNext(rewrite::passOut(addition.parent(), body, at.boolean(true), any.argument()));
    addition.setOperand(1, sum.result());
    addition.attributes.flags |= flag::Summed;
    addition.moveBefore(Builder::after(*loop).createIf(any.result()).region(0).yield());
    return true;
  }

  /// Leaves the sum to a later addition to the same address in the same region, if there is one.
  void mergeIntoLater(Op& addition) const {
    auto isSibling = [&](const Op* user) { return &user->parent() == &addition.parent() && isFloatAddition(*user); };
    if (std::ranges::count_if(addition.operand(0)->users(), isSibling) < 2) return;
    for (Op* later = addition.next(); later && !mayObserve(*later, addition); later = later->next()) {
      if (!isFloatAddition(*later) || later->operand(0) != addition.operand(0)) continue;
      if (later->result()->type() != addition.result()->type()) return;
      later->setOperand(1,
                        Builder(*later).emit(Opcode::FAdd, {addition.operand(1), later->operand(1)}, flag::Contract));
      later->attributes.flags |= addition.attributes.flags;
      addition.erase();
      return;
    }
  }

 private:
  /// Whether putting the addition off past `op` could be noticed, by this thread or, after a barrier, by another.
  bool mayObserve(const Op& op, const Op& addition) const {
    if (op.isPure()) return false;
    bool orders = (deepTraits(op) & trait::Orders) != 0;
    return std::ranges::any_of(others_, [&](const Op* other) {
      auto holdsIt = [&](const auto& region) { return region->encloses(&other->parent()); };
      return (orders || other == &op || std::ranges::any_of(op.regions(), holdsIt)) &&
             pointsTo_.mayOverlap(*other, addition);
    });
  }

  analysis::PointsTo pointsTo_;
  std::vector<const Op*> others_;  ///< The accesses that do not commute with an addition.
};

bool canBePlain(const Op& op) {
  return (op.is(Opcode::AtomicAdd) || op.is(Opcode::AtomicExchange)) && exclusiveOf(op) && !exclusiveOf(op)->is(0);
}

/// An exclusive atomic and, if it adds to a field of a vector, the additions to the other fields that follow it.
std::vector<Op*> vectorFrom(Op& first) {
  std::vector<Op*> fields = {&first};
  for (Op* op = first.next(); op && isFloatAddition(first) && fields.size() < kMostFields; op = op->next()) {
    if (op->isPure()) continue;
    if (!isFloatAddition(*op) || exclusiveOf(*op) != exclusiveOf(first) || accessedType(*op) != accessedType(first))
      break;
    auto [base, offset] = analysis::splitAddress(*op);
    analysis::Displaced previous = analysis::splitAddress(*fields.back());
    auto isTaken = [&](const Op* field) { return analysis::splitAddress(*field).offset == offset; };
    Bits distance = Bits(offset) - Bits(previous.offset), size = byteSize(accessedType(first));
    if (base != previous.base || (distance != size && distance != -size) || std::ranges::any_of(fields, isTaken)) break;
    fields.push_back(op);
  }
  auto isAligned = [](const Op* field) { return field->attributes.align > byteSize(accessedType(*field)); };
  return std::ranges::any_of(fields, isAligned) ? fields : std::vector{&first};
}

/// All the loads come before the stores, so that each can be one access to a vector. Returns the old values.
Values updatePlainly(const Builder& at, const std::vector<Op*>& atomics) {
  Values old;
  for (const Op* atomic : atomics) {
    Attributes attributes{.align = atomic->attributes.align};
    old.push_back(at.create(Opcode::Load, {atomic->operand(0)}, {accessedType(*atomic)}, attributes).result());
  }
  for (size_t i = 0; i < atomics.size(); ++i) {
    Value* value = atomics[i]->operand(1);
    if (atomics[i]->is(Opcode::AtomicAdd))
      value = at.emit(isFloat(value->type()) ? Opcode::FAdd : Opcode::Add, {old[i], value});
    at.create(Opcode::Store, {atomics[i]->operand(0), value}, {}, atomics[i]->attributes);
  }
  return old;
}

/// A single atomic that may or may not be exclusive is left to the backend.
void lowerExclusive(const std::vector<Op*>& atomics) {
  Builder at(*atomics.back());
  if (isExclusive(*atomics.front())) {
    Values old = updatePlainly(at, atomics);
    for (size_t i = 0; i < atomics.size(); ++i) atomics[i]->replaceWith({old[i]});
  } else if (atomics.size() > 1) {
    Op& choice = at.createIf(exclusiveOf(*atomics.front()));
    updatePlainly(Builder::atEnd(choice.region(0)).at(at.location), atomics);
    for (Op* atomic : atomics) {
      setExclusive(*atomic, nullptr);
      atomic->moveBefore(choice.region(1).yield());
    }
  }
}

}  // namespace

void lowerAccumulation(Function& kernel) {
  Accumulator accumulator(kernel);
  for (Op* addition : collect(kernel.body(), isFloatAddition)) accumulator.mergeIntoLater(*addition);
  for (Op* addition : collect(kernel.body(), isFloatAddition))
    while (accumulator.sinkOutOfLoop(*addition)) {
    }
  std::vector<std::vector<Op*>> updates;
  for (Op* atomic : collect(kernel.body(), canBePlain))
    if (updates.empty() || std::ranges::count(updates.back(), atomic) == 0) updates.push_back(vectorFrom(*atomic));
  std::ranges::for_each(updates, lowerExclusive);
  for (Op* atomic : collect(kernel.body(), exclusiveOf))
    if (exclusiveOf(*atomic)->isLiteral()) setExclusive(*atomic, nullptr);
}

}  // namespace unweave::transform
