#include "cuda/lower/AtomicOrder.h"

#include <algorithm>

#include "analysis/memory/PointsTo.h"

namespace unweave::cuda {

using namespace ir;

namespace {

bool isContended(const Op& atomic, const analysis::PointsTo& pointsTo) {
  if (isExclusive(atomic)) return false;
  const analysis::PointsToSet& address = pointsTo.of(atomic.operand(0));
  return address.isUnknown || !std::ranges::all_of(address.targets, analysis::isLocal, &analysis::Target::object);
}

/// Integers give one sum, maximum or mask in any order, but only under one kind of update.
bool commute(const Op& a, const Op& b) {
  if (a.opcode() != b.opcode() || a.result()->type() != b.result()->type() || isFloat(a.result()->type())) return false;
  if (a.is(Opcode::AtomicInc) || a.is(Opcode::AtomicDec)) {
    const Value* limit = a.operand(1);
    return limit == b.operand(1) && (limit->isLiteral() || (limit->isArgument() && !limit->region()->parentOp()));
  }
  return !a.is(Opcode::AtomicExchange) && !a.is(Opcode::AtomicCas);
}

}  // namespace

const Op* findOrderDependentAtomic(const Function& kernel) {
  std::vector<Op*> atomics = collect(kernel.body(), [](const Op& op) { return op.isAtomic(); });
  if (atomics.empty()) return nullptr;
  analysis::PointsTo pointsTo(kernel);
  std::erase_if(atomics, [&](const Op* atomic) { return !isContended(*atomic, pointsTo); });
  for (const Op* atomic : atomics) {
    auto conflicts = [&](const Op* other) { return !commute(*atomic, *other) && pointsTo.mayOverlap(*atomic, *other); };
    if (!atomic->result()->isUnused() || std::ranges::any_of(atomics, conflicts)) return atomic;
  }
  return nullptr;
}

}  // namespace unweave::cuda
