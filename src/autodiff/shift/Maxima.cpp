#include "autodiff/shift/Maxima.h"

#include <algorithm>
#include <cmath>

#include "analysis/control/Groups.h"
#include "analysis/control/Moves.h"
#include "analysis/control/Nesting.h"
#include "analysis/control/Slice.h"
#include "analysis/index/IndexExpr.h"
#include "autodiff/shift/Polynomial.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

/// Maxima start from numbers this large.
constexpr double kLeastMask = 0.99e30;

bool isMask(const Value* value) { return value->isConstant() && std::abs(value->asFloat()) >= kLeastMask; }

Value* unwidened(Value* value) {
  while (value->op() && widens(*value->op())) value = value->op()->operand(0);
  return value;
}

/// Up if the condition says that `a` is above `b`, and Down if below.
std::optional<Direction> orderIn(const Value* condition, Value* a, Value* b) {
  const Op* op = condition->op();
  if (op && op->is(Not)) return orderIn(op->operand(0), b, a);
  if (!op || !(op->is(FLt) || op->is(FLe))) return std::nullopt;
  std::pair compared{unwidened(op->operand(0)), unwidened(op->operand(1))};
  if (compared == std::pair{unwidened(b), unwidened(a)}) return Direction::Up;
  return compared == std::pair{unwidened(a), unwidened(b)} ? std::optional(Direction::Down) : std::nullopt;
}

/// Also `x - m > 0`, and `x > m || (x == m && i < j)`.
bool looksAtBoth(const Value* condition, const Value* a, const Value* b, unsigned depth = 3) {
  const Op* op = condition->op();
  if (!op || !op->isPure() || depth == 0) return false;
  if (std::ranges::count(op->operands(), a) != 0 && std::ranges::count(op->operands(), b) != 0) return true;
  return std::ranges::any_of(op->operands(), [&](const Value* part) { return looksAtBoth(part, a, b, depth - 1); });
}

/// A clamp against an ordinary constant, such as a ReLU, is not worth a try.
bool startsMaximum(const Op& op) {
  if (analysis::isExtremumOfGroup(op)) return true;
  if (!op.is(FMax) && !op.is(FMin) && !(op.is(Select) && isFloat(op.result()->type()))) return false;
  Value *a = op.operand(op.is(Select)), *b = op.operands().back();
  if ((a->isLiteral() && !isMask(a)) || (b->isLiteral() && !isMask(b))) return false;
  return directionOf(op) || looksAtBoth(op.operand(0), a, b);
}

Values valuesIn(const Region& kernel) {
  Values all;
  walk(kernel, [&](const Op& op) {
    if (op.is(Loop)) std::ranges::copy(op.region().arguments(), std::back_inserter(all));
    std::ranges::copy(op.results(), std::back_inserter(all));
  });
  return all;
}

}  // namespace

std::optional<Direction> directionOf(const Op& op) {
  if (op.is(FMax) || op.is(ReduceMax)) return Direction::Up;
  if (op.is(FMin) || op.is(ReduceMin)) return Direction::Down;
  return op.is(Select) ? orderIn(op.operand(0), op.operand(1), op.operand(2)) : std::nullopt;
}

const Op* reductionBehind(const Op& op) {
  const Op* reduction = op.is(Surrogate) ? op.operand(1)->op() : nullptr;
  return reduction && analysis::isExtremumOfGroup(*reduction) ? reduction : nullptr;
}

Op* findEarlier(const Op& place, const std::function<bool(const Op&)>& wanted,
                const std::function<bool(const Op&)>& stops) {
  for (const Op* inner = &place; !inner->is(Launch); inner = inner->parentOp()) {
    if (inner->is(Loop) && analysis::isOrHolds(*inner, stops)) return nullptr;
    for (Op* earlier = inner->previous(); earlier; earlier = earlier->previous()) {
      if (wanted(*earlier)) return earlier;
      if (analysis::isOrHolds(*earlier, stops)) return nullptr;
    }
  }
  return nullptr;
}

Maxima::Maxima(const Region& kernel, const Addresses& addresses)
    : kernel_(kernel), addresses_(addresses), writes_(collect(kernel, &Op::stores)) {
  auto readsAtomicMaximum = [&](const Op& op) {
    return op.is(Load) && std::ranges::any_of(writes_, [&](const Op* write) {
             return (write->is(AtomicFMax) || write->is(AtomicFMin)) && addresses.mayOverlap(op, *write);
           });
  };
  std::unordered_map<const Value*, Values> destinations;
  Values starts;
  for (Value* value : valuesIn(kernel)) {
    if (value->op() && (startsMaximum(*value->op()) || readsAtomicMaximum(*value->op()))) starts.push_back(value);
    for (const Value* source : sourcesOf(value)) destinations[source].push_back(value);
  }
  members_ = analysis::closureOf(starts, [&](const Value* value) { return destinations[value]; });
}

Values Maxima::all() const {
  Values values = valuesIn(kernel_);
  std::erase_if(values, [&](const Value* value) { return !contains(value); });
  return values;
}

void Maxima::addLoad(Value* loaded, const Op& store) {
  members_.insert(loaded);
  newLoads_[loaded->op()] = &store;
  earlierLoads_.clear();
}

bool Maxima::remove(const Values& blamed) {
  Values copies = all();
  std::erase_if(copies, [&](Value* value) { return std::ranges::count(blamed, rootOf(value)) == 0; });
  ValueSet gone = analysis::closureOf(copies, [&](const Value* value) {
    if (!contains(value)) return Values{};
    Values linked = sourcesOf(value);
    if (value->isArgument()) linked.push_back(value->definer()->result(value->index()));
    return linked;
  });
  earlierLoads_.clear();
  return std::erase_if(members_, [&](const Value* value) { return gone.contains(value); }) != 0;
}

const Op* Maxima::accessLike(const Op& load) const {
  auto found = newLoads_.find(&load);
  return found == newLoads_.end() ? &load : found->second;
}

Values Maxima::sourcesOf(const Value* value) const {
  const Op* op = value->op();
  if (op && op->is(Loop)) return {op->region().argument(value->index())};
  if (Values choices = analysis::choicesOf(value); !op || !choices.empty()) return choices;
  if (op->is(FMax) || op->is(FMin) || op->is(FloatCast) || op->is(Bitcast)) return op->operands();
  if (reductionBehind(*op)) return op->operands();
  if (analysis::isExtremumOfGroup(*op)) return {op->operand(2)};
  if (op->info().shape == Shape::Shuffle) return {op->operand(1)};
  Values stored;
  const Value* array = op->is(Load) ? addresses_.of(accessLike(*op)->operand(0)).single() : nullptr;
  if (array && analysis::isShared(array))
    for (const Op* write : writes_)
      if (write->is(Store) && write->operand(1)->type() == value->type() &&
          addresses_.mayOverlap(*accessLike(*op), *write))
        stored.push_back(write->operand(1));
  return stored;
}

/// In a kernel without races, what another thread stores between two loads stands between them in the program too.
Value* Maxima::earlierLoad(const Op& load) const {
  auto [entry, isNew] = earlierLoads_.try_emplace(&load);
  if (!isNew) return entry->second;
  analysis::Indices indices({.wrapping = analysis::Indices::Wrapping::Listed});
  auto repeats = [&](const Op& op) {
    return op.is(Load) && contains(op.result()) && op.result()->type() == load.result()->type() &&
           indices.of(op.operand(0)) == indices.of(load.operand(0));
  };
  auto overwrites = [&](const Op& op) { return op.stores() && addresses_.mayOverlap(op, *accessLike(load)); };
  const Value* array = addresses_.of(accessLike(load)->operand(0)).single();
  const Op* earlier = array && analysis::isShared(array) ? findEarlier(load, repeats, overwrites) : nullptr;
  return entry->second = earlier ? earlier->result() : nullptr;
}

Value* Maxima::originalOf(const Value* value) const {
  const Op* op = contains(value) ? value->op() : nullptr;
  if (!op) return nullptr;
  if (op->is(Load)) return earlierLoad(*op);
  if (op->is(FloatCast) || op->is(Bitcast) || op->is(Surrogate))
    return contains(op->operand(0)) ? op->operand(0) : nullptr;
  std::optional<EmptinessTest> test = op->is(Select) ? asEmptinessTest(op->operand(0)) : std::nullopt;
  if (!test || !op->operand(1 + test->emptySide)->isConstant()) return nullptr;
  Value* other = op->operand(2 - test->emptySide);
  return rootOf(other) == rootOf(test->maximum) ? other : nullptr;
}

Value* Maxima::rootOf(Value* value) const {
  while (Value* original = originalOf(value)) value = original;
  return value;
}

const Op* Maxima::reductionOf(const Value* maximum, bool isForAll) const {
  auto joins = [&](const Op& op) { return reductionBehind(op) && (!isForAll || op.hasFlag(flag::SameInGroup)); };
  const Op* op = maximum->op();
  if (op && analysis::isExtremumOfGroup(*op)) return op;
  if (op && joins(*op)) return reductionBehind(*op);
  for (const Op* user : maximum->users())
    if (&user->parent() == maximum->region() && user->operand(0) == maximum && joins(*user))
      return reductionBehind(*user);
  return nullptr;
}

bool Maxima::isBeyond(Value* value, Value* other, Direction direction) const {
  other = unwidened(rootOf(other));
  if (other->isConstant() && other->is(direction == Direction::Up ? -INFINITY : INFINITY)) return true;
  std::unordered_map<const Value*, bool> known;
  std::function<bool(Value*)> reaches = [&](Value* from) {
    from = unwidened(rootOf(from));
    if (from == other || from->isUndefined()) return true;
    if (!contains(from)) return false;
    if (auto [entry, isNew] = known.try_emplace(from, false); !isNew) return entry->second;
    Op& op = *from->definer();
    bool holds = false;
    if (const Op* reduction = reductionOf(from); reduction && directionOf(*reduction) == direction)
      holds = reaches(reduction->operand(2));
    if (op.is(Loop)) {
      Carried carried{op, from->index()};
      // From its own argument it goes no further back, or it would ask the same again.
      holds |= !op.region().defines(other) && reaches(carried.initial()) &&
               isBeyond(carried.next(), carried.argument(), direction);
    } else if (directionOf(op) == direction) {
      holds |= std::ranges::any_of(sourcesOf(from), reaches);
    } else if (op.is(If) || op.is(Select)) {
      holds |= std::ranges::all_of(sourcesOf(from), reaches);
    }
    return known[from] = holds;
  };
  return reaches(value);
}

std::optional<EmptinessTest> Maxima::asEmptinessTest(const Value* condition) const {
  const Op* op = condition->op();
  if (op && op->is(Not)) {
    std::optional<EmptinessTest> test = asEmptinessTest(op->operand(0));
    if (test) test->emptySide ^= 1;
    return test;
  }
  if (!op || op->info().shape != Shape::FloatCompare) return std::nullopt;
  auto isInfinite = [](const Value* value) { return value->isConstant() && std::isinf(value->asFloat()); };
  bool isMaskFirst = isInfinite(op->operand(0));
  Value *mask = op->operand(!isMaskFirst), *tested = op->operand(isMaskFirst);
  const Op* magnitude = tested->definedBy(FAbs);
  if (magnitude) tested = magnitude->operand(0);
  if (!isInfinite(mask) || !contains(tested) || (magnitude && mask->asFloat() < 0)) return std::nullopt;
  bool isLow = mask->asFloat() < 0;
  bool isEmptyIfTrue = op->has(trait::Commutative) ? op->is(FEq) : isMaskFirst != isLow;
  // `-inf <= m` and `m < -inf` say nothing of that.
  if (!op->is(isEmptyIfTrue ? FEq : FNe) && !op->is(isEmptyIfTrue ? FLe : FLt)) return std::nullopt;
  return EmptinessTest{tested, isLow || magnitude ? Direction::Up : Direction::Down, isEmptyIfTrue ? 0u : 1u,
                       !magnitude};
}

}  // namespace unweave::autodiff
