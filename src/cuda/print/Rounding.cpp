// A sum is kept apart from any product that it visibly adds. A product may also hide at the end of a library function,
// or behind a store and a load. That changes only the last bit of a result that was never exact, so it is prevented
// just where the sum goes on to decide something.
#include "cuda/print/Rounding.h"

#include <algorithm>

#include "analysis/control/Moves.h"
#include "analysis/control/Slice.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

namespace {

/// The values of which this one is a copy, up to its sign.
Values copiedFrom(const Value* value) {
  return value->definedBy(FNeg) ? value->op()->operands() : analysis::choicesOf(value);
}

/// Whether its result jumps as an operand changes.
bool decides(const Op& op) {
  constexpr Opcode kSteps[] = {FToS, FToU, Bitcast, Floor, Ceil, FTrunc, Rint, Round, Fmod, Remainder, Logb, CopySign};
  return op.info().shape == Shape::FloatCompare || std::ranges::count(kSteps, op.opcode()) != 0;
}

}  // namespace

std::unordered_set<const Op*> sumsToKeepApart(const Function& kernel, const analysis::PointsTo& pointsTo) {
  std::vector<Op*> stores = collect(kernel.body(), Store);
  auto storedInto = [&](const Op& load) {
    Values stored;
    for (const Op* store : stores)
      if (pointsTo.mayOverlap(load, *store))
        stored.insert(stored.end(), store->operands().begin() + 1, store->operands().end());
    return stored;
  };

  Values decided;
  for (const Op* op : collect(kernel.body(), decides)) std::ranges::copy(op->operands(), std::back_inserter(decided));
  auto decisive = analysis::closureOf(decided, [&](const Value* value) {
    const Op* op = value->op();
    if (!isFloat(value->type())) return Values{};
    return !op || !op->regions().empty() ? copiedFrom(value) : op->is(Load) ? storedInto(*op) : op->operands();
  });

  std::unordered_set<const Op*> sums;
  for (const Op* sum : collect(kernel.body(), [](const Op& op) { return op.is(FAdd) || op.is(FSub); })) {
    const std::vector<Op*>& users = sum->result()->users();
    if (users.size() == 1 && users[0]->hasFlag(flag::Gradient)) continue;
    auto mayBeProduct = [&](const Value* value) {
      const Op* op = value->op();
      if (!op || op->is(FMul)) return op != nullptr;
      return decisive.contains(sum->result()) &&
             (op->has(trait::Library) || op->hasFlag(flag::Approximate) || (op->is(Load) && !storedInto(*op).empty()));
    };
    if (std::ranges::any_of(analysis::closureOf(sum->operands(), copiedFrom), mayBeProduct)) sums.insert(sum);
  }
  return sums;
}

}  // namespace unweave::cuda
