// A sum whose address does not change in a loop is kept in a register:
//
//   loop { if c { atomic_add p, v } }    =>    sum, any = loop { if c { sum += v; any = true } }
//                                              if any { atomic_add p, sum }
//
// `any` is needed because p may be wild in a thread that never adds to it.
#include "transform/kernel/Accumulate.h"

#include <algorithm>

#include "analysis/memory/Effects.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"
#include "rewrite/build/Export.h"

namespace unweave::transform {

using namespace ir;
using analysis::isFloatAddition;

namespace {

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

void lowerExclusive(Op& atomic) {
  if (!exclusiveOf(atomic)->isLiteral()) return;
  bool isOwn = isExclusive(atomic);
  setExclusive(atomic, nullptr);
  if (!isOwn || !(atomic.is(Opcode::AtomicAdd) || atomic.is(Opcode::AtomicExchange))) return;
  Builder at(atomic);
  Value *old = at.load(atomic.result()->type(), atomic.operand(0)), *value = atomic.operand(1);
  if (atomic.is(Opcode::AtomicAdd)) value = at.emit(isFloat(old->type()) ? Opcode::FAdd : Opcode::Add, {old, value});
  at.store(atomic.operand(0), value).attributes.flags = atomic.attributes.flags;
  atomic.replaceWith({old});
}

}  // namespace

void lowerAccumulation(Function& kernel) {
  Accumulator accumulator(kernel);
  for (Op* addition : collect(kernel.body(), isFloatAddition)) accumulator.mergeIntoLater(*addition);
  for (Op* addition : collect(kernel.body(), isFloatAddition))
    while (accumulator.sinkOutOfLoop(*addition)) {
    }
  for (Op* atomic : collect(kernel.body(), exclusiveOf)) lowerExclusive(*atomic);
}

}  // namespace unweave::transform
