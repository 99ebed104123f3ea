#include "analysis/control/TripCount.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/control/Loops.h"
#include "ir/Evaluate.h"

namespace unweave::analysis {

using namespace ir;

namespace {

/// Of a loop that counts up between small constants, and may break off early.
std::optional<unsigned> boundFromLimit(Op& loop, unsigned most) {
  auto limit = limitOf(loop);
  if (!limit || limit->countsDown || limit->counter.scale != 1) return std::nullopt;
  const Value *first = limit->counter.carried.initial(), *step = limit->counter.step, *last = limit->limit;
  auto isSmall = [](const Value* value) {
    return value->isConstant() && bitWidth(value->type()) >= 32 && value->bits() < Bits{1} << 30;
  };
  if (!isSmall(first) || !isSmall(step) || !isSmall(last) || step->is(0)) return std::nullopt;
  int64_t reach = last->asInteger() - first->asInteger() - !limit->isInclusive;
  int64_t trips = std::max<int64_t>(reach, 0) / step->asInteger() + 1;
  return trips <= most ? std::optional<unsigned>(trips) : std::nullopt;
}

/// Whether each iteration shifts at least one bit out of the value, so that it soon stops changing.
bool isShiftedOut(Carried carried) {
  const Op* update = carried.next()->op();
  if (!update || update->info().shape != Shape::IntBinary || update->operand(0) != carried.argument()) return false;
  int64_t by = update->operand(1)->isConstant() ? update->operand(1)->asInteger() : 0;
  switch (update->opcode()) {
    case Opcode::Shl:
    case Opcode::LShr:
    case Opcode::AShr: return by > 0;
    case Opcode::SDiv:
    case Opcode::UDiv: return by > 1;
    case Opcode::Mul: return by > 0 && by % 2 == 0;
    default: return false;
  }
}

/// A loop whose condition has stopped changing never ends.
std::optional<unsigned> boundFromShift(Op& loop, unsigned most) {
  const Op* compare = loop.region().yield().operand(0)->op();
  if (!compare || compare->info().shape != Shape::IntCompare) return std::nullopt;
  for (size_t i = 0; i < loop.numResults(); ++i) {
    Carried counter{loop, i};
    auto settles = [&](const Value* value) { return value == counter.next() || !loop.region().defines(value); };
    unsigned trips = bitWidth(counter.next()->type());
    if (trips <= most && isShiftedOut(counter) && std::ranges::all_of(compare->operands(), settles)) return trips;
  }
  return std::nullopt;
}

}  // namespace

std::optional<unsigned> constantTripCount(const Op& loop, unsigned most) {
  std::unordered_map<const Value*, Bits> known;
  auto bitsOf = [&](const Value* value) -> std::optional<Bits> {
    if (value->isConstant()) return value->bits();
    auto found = known.find(value);
    return found == known.end() ? std::nullopt : std::optional(found->second);
  };
  const Op* state = &loop;
  for (unsigned trips = 0; trips <= most; ++trips, state = &loop.region().yield()) {
    std::optional<Bits> go = bitsOf(state->operand(0));
    if (!go) break;
    if (!*go) return trips;
    std::unordered_map<const Value*, Bits> next;
    for (const Value* argument : loop.region().arguments())
      if (auto bits = bitsOf(state->operand(argument->index() + 1))) next.emplace(argument, *bits);
    known = std::move(next);
    for (const Op& op : loop.region()) {
      std::vector<Bits> operands;
      for (const Value* operand : op.operands())
        if (auto bits = bitsOf(operand)) operands.push_back(*bits);
      if (isEvaluable(op) && !op.has(trait::Library) && operands.size() == op.operands().size())
        known.emplace(op.result(), evaluate(op, operands));
    }
  }
  return std::nullopt;
}

std::optional<unsigned> tripBound(Op& loop, unsigned most) {
  if (auto trips = constantTripCount(loop, most)) return trips;
  if (auto trips = boundFromLimit(loop, most)) return trips;
  return boundFromShift(loop, most);
}

}  // namespace unweave::analysis
