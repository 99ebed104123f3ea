//   store p, 0                                       store p, 0
//   loop { store p, (load p) + x[i] }       =>       sum = loop (0) { sum + x[i] }
//                                                    store p, sum
//
// The first store shows that the address is valid. It must also be the thread's own, or the lanes that skip the loop
// would store their zeros over the sum.
#include "autodiff/raise/PromoteSlots.h"

#include <algorithm>

#include "analysis/control/Nesting.h"
#include "analysis/index/IndexExpr.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

bool holdsAccess(const Op& control, const Value* address) {
  return analysis::isOrHolds(control, [&](const Op& op) { return op.isAccess() && op.operand(0) == address; });
}

/// Takes the accesses to an address out of an operation. Gives what would be there after it.
Value* promote(Op& op, const Value* address, Value* held) {
  if (!holdsAccess(op, address)) return held;
  auto through = [&](const Region& region, Value* value) {
    for (Op* nested : region.ops()) value = promote(*nested, address, value);
    return value;
  };
  if (op.is(If)) {
    Value* ifTrue = through(op.region(0), held);
    return addIfResult(op, ifTrue, through(op.region(1), held));
  }
  if (op.is(Loop)) {
    Carried slot = addCarried(op, held);
    slot.setNext(through(op.region(), slot.argument()));
    return slot.result();
  }
  if (op.is(Store)) held = op.operand(1);
  op.replaceWith(op.is(Load) ? Values{held} : Values{});
  return held;
}

/// The next operation that has to do with the store's array, if it is a branch or a loop in which a loop updates the
/// same float, and nothing else could tell.
Op* updateAfter(const Op& store, const analysis::PointsTo& pointsTo) {
  auto isSame = [&](const Op& op) {
    return (op.is(Load) || op.is(Store)) && !op.hasFlag(flag::Volatile) && op.operand(0) == store.operand(0) &&
           accessedType(op) == accessedType(store);
  };
  auto matters = [&](const Op& op) {
    auto overlaps = [&](const MemoryEffect& effect) { return pointsTo.mayOverlap(effect, effectOf(store)); };
    return op.has(trait::Orders | trait::Convergent) || std::ranges::any_of(memoryEffectsOf(op), overlaps);
  };
  auto updates = [&](const Op& op) {
    return op.is(Loop) && analysis::isOrHolds(op, [&](const Op& inner) { return inner.is(Store) && isSame(inner); });
  };
  Op* next = store.next();
  while (next && !analysis::isOrHolds(*next, matters)) next = next->next();
  auto disturbs = [&](const Op& op) { return matters(op) && !isSame(op); };
  bool fits = next && isSame(store) && analysis::isOrHolds(*next, updates) && !analysis::isOrHolds(*next, disturbs);
  return fits ? next : nullptr;
}

/// Whether the address moves with the thread, along each axis that the kernel looks at.
bool isOwn(const Op& store) {
  analysis::Indices indices({.wrapping = analysis::Indices::Wrapping::Listed});
  std::set<unsigned> atoms = indices.of(store.operand(0)).atoms();
  return std::ranges::all_of(collect(analysis::launchAround(store)->region(), ThreadIdx), [&](const Op* coordinate) {
    return std::ranges::any_of(atoms, [&](unsigned atom) {
      const Op* op = indices.atom(atom).value ? indices.atom(atom).value->definedBy(ThreadIdx) : nullptr;
      return op && op->attributes.axis == coordinate->attributes.axis;
    });
  });
}

}  // namespace

void promoteSharedSlots(Function& entry) {
  if (collect(entry.body(), Shared).empty()) return;
  analysis::PointsTo pointsTo(entry);
  auto findStore = [&]() -> Op* {
    std::vector<Op*> stores = collect(entry.body(), [&](const Op& op) {
      const Value* array = op.is(Store) ? pointsTo.of(op.operand(0)).single() : nullptr;
      return array && analysis::isShared(array) && isFloat(accessedType(op)) && updateAfter(op, pointsTo) && isOwn(op);
    });
    return stores.empty() ? nullptr : stores.front();
  };
  while (const Op* store = findStore()) {
    Op& update = *updateAfter(*store, pointsTo);
    Builder::after(update).store(store->operand(0), promote(update, store->operand(0), store->operand(1)));
  }
}

}  // namespace unweave::autodiff
