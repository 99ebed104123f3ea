// A new counter measures how far the old one has gone, and the loop tests that against the distance to its end:
//
//   if (a != b) do ++i; while (i != b)        =>    if (0 < b - a) do ++i, ++k; while (k < b - a)      unsigned
//   if (p < p + n) do ++q; while (q < p + n)  =>    if (0 < n) do ++q, ++k; while (k < n)              signed
//
// For integers the two are the same modulo 2^width, so a loop that wraps, breaks or never ends does just as it did, and
// no promise of the source is needed. Pointers must stem from one base, and are taken not to wrap round the memory.
#include "rewrite/simplify/CountLoops.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "analysis/control/Loops.h"
#include "ir/Expr.h"

namespace unweave::rewrite {

using namespace ir;
using analysis::Induction;
using enum Opcode;

namespace {

/// A test that compares `counter`, after it has left `origin` by one step for each iteration, with `end`.
struct LoopExit {
  Op* test;
  unsigned side;  ///< The counter's, among the operands.
  Induction counter;
  Value *origin, *end;
  Op* guard;  ///< The same test of the origin, if that decides whether the loop starts.
};

/// The pointers that lead from a base to this one, with the base first.
Values pathTo(Value* pointer) {
  Values path = {pointer};
  while (const Op* step = path.front()->definedBy(PtrAdd)) path.insert(path.begin(), step->operand(0));
  return path;
}

/// The comparison of `a` with `b`, in either order, that must hold for `condition` to hold.
Op* comparisonIn(const Value* condition, const Value* a, const Value* b) {
  Op* op = condition->op();
  if (op && op->is(And)) {
    Op* found = comparisonIn(op->operand(0), a, b);
    return found ? found : comparisonIn(op->operand(1), a, b);
  }
  return op && op->info().shape == Shape::IntCompare && std::ranges::is_permutation(op->operands(), std::array{a, b})
             ? op
             : nullptr;
}

/// The innermost comparison of `a` with `b` that holds whenever the loop starts.
Op* guardOf(const Op& loop, const Value* a, const Value* b) {
  for (const Region* region = &loop.region(); const Op* outer = region->parentOp(); region = &outer->parent()) {
    bool decides = outer == &loop || (outer->is(If) && region == &outer->region(0));
    if (Op* guard = decides ? comparisonIn(outer->operand(0), a, b) : nullptr) return guard;
    if (outer->is(Launch)) break;
  }
  return nullptr;
}

bool differByConstant(const Value* a, const Value* b) {
  auto split = [](const Value* value) -> std::pair<const Value*, Bits> {
    if (value->isConstant()) return {nullptr, value->bits()};
    const Op* op = value->op();
    if (!op || !(op->is(Add) || op->is(PtrAdd)) || !op->operand(1)->isConstant()) return {value, 0};
    return {op->operand(0), op->operand(1)->asInteger() * Bits(op->is(Add) ? 1 : op->attributes.scale)};
  };
  return split(a).first == split(b).first && split(a).second != split(b).second;
}

/// `while (n--)` tests the counter before its step, and has taken the first step ahead of the loop.
Value* originOf(const Induction& counter, const Value* tested) {
  const Op& update = *counter.carried.next()->op();
  if (tested == update.result()) return counter.carried.initial();
  const Op* first = tested == counter.carried.argument() ? counter.carried.initial()->definedBy(Add) : nullptr;
  return first && update.is(Add) && first->operand(1) == counter.step ? first->operand(0) : nullptr;
}

std::optional<LoopExit> exitAt(Op& test, unsigned side, const Induction& counter) {
  const Op& loop = counter.carried.loop;
  Value *origin = originOf(counter, test.operand(side)), *end = test.operand(1 - side);
  if (!origin || loop.region().defines(end)) return std::nullopt;
  bool isPointer = end->type() == Type::Ptr;
  if (isPointer && (counter.scale == 0 || pathTo(origin).front() != pathTo(end).front())) return std::nullopt;
  Op* guard = guardOf(loop, origin, end);
  if (test.is(Ne)) {
    // From an origin that is the end, the loop would go all the way round, which is one more than a counter holds.
    bool areApart = guard ? guard->is(Ne) || guard->is(SLt) || guard->is(ULt) : differByConstant(origin, end);
    if (!areApart || !counter.step->isConstant() || counter.step->bits() * counter.scale == 0) return std::nullopt;
  } else if (!isPointer || !(test.is(ULt) || test.is(ULe))) {
    return std::nullopt;
  }
  bool isSameTest = guard && guard->is(test.opcode()) && (test.is(Ne) || guard->operand(side) == origin);
  return LoopExit{&test, side, counter, origin, end, isSameTest ? guard : nullptr};
}

std::optional<LoopExit> exitOf(Op& loop) {
  if (analysis::limitOf(loop)) return std::nullopt;
  for (Op* test : analysis::testsOf(loop))
    for (size_t i = 0; i < loop.numResults(); ++i)
      if (auto counter = analysis::inductionOf(Carried{loop, i}))
        for (unsigned side : {0, 1})
          if (auto exit = exitAt(*test, side, *counter)) return exit;
  return std::nullopt;
}

/// Whether a pointer goes one element at a time to an end that is some number of elements away. The type of that number
/// can then count the steps: if it is negative, a loop with no other exit would have to wrap round the memory.
bool visitsEachIndex(const LoopExit& exit, int64_t elementBytes) {
  const Induction& counter = exit.counter;
  bool stopsAtEnd = exit.test->is(Ne) ? counter.carried.loop.region().yield().operand(0) == exit.test->result()
                                      : exit.test->is(ULt) && exit.side == 0 && elementBytes > 0;
  return stopsAtEnd && ((counter.step->is(1) && counter.scale == elementBytes) ||
                        (counter.step->is(-1) && counter.scale == -elementBytes));
}

/// From the origin to the end, and the counter's scale in the same unit: for pointers, the largest that measures both.
std::pair<Expr, int64_t> emitDistance(const Builder& at, const LoopExit& exit) {
  if (exit.end->type() != Type::Ptr) return {Expr(at, exit.end) - Expr(at, exit.origin), exit.counter.scale};
  Values from = pathTo(exit.origin), to = pathTo(exit.end);
  auto [fromRest, toRest] = std::ranges::mismatch(from, to);
  std::vector<std::pair<Value*, int64_t>> terms;
  for (Value* step : std::span(toRest, to.end()))
    terms.emplace_back(step->op()->operand(1), step->op()->attributes.scale);
  for (Value* step : std::span(fromRest, from.end()))
    terms.emplace_back(step->op()->operand(1), -step->op()->attributes.scale);
  int64_t unit = std::abs(exit.counter.scale);
  for (auto [index, scale] : terms) unit = std::gcd(unit, scale);
  Type type = terms.size() == 1 && visitsEachIndex(exit, terms[0].second) ? terms[0].first->type() : Type::I64;
  Expr distance(at, at.zero(type));
  for (auto [index, scale] : terms) {
    Value* term = at.emit(Mul, {at.resize(index, type, true), at.integer(type, std::abs(scale / unit))});
    distance = distance.apply(scale < 0 ? Sub : Add, distance.with(term));
  }
  return {distance, exit.counter.scale / unit};
}

/// Of an odd number, modulo 2^64. Each of Newton's steps doubles the bits that are right.
Bits inverseOf(Bits odd) {
  Bits inverse = odd;
  while (inverse * odd != 1) inverse *= 2 - inverse * odd;
  return inverse;
}

/// For steps of `stride` that end on meeting `distance`: the step of an unsigned counter, and the limit that it stays
/// below for as long. The step is the power of two in the stride, as only the odd rest can be divided out.
std::pair<Value*, Value*> emitMeeting(const Builder& at, Expr distance, Bits stride) {
  auto constant = [&](Bits bits) { return distance.with(at.function().constant(distance.type(), bits)); };
  int zeros = std::countr_zero(stride);
  Bits step = Bits{1} << zeros, odd = static_cast<int64_t>(stride) >> zeros;
  bool isDown = static_cast<int64_t>(odd) < 0;
  Expr limit = (isDown ? -distance : distance) * constant(inverseOf(isDown ? -odd : odd));
  // Steps that pass over the end for ever never reach the largest number either, which is odd.
  return {constant(step), select((distance & constant(step - 1)).equals(0), limit, constant(-1))};
}

/// Threads that share out a row, as in `for (p = row + t; p < row + n; p += 64)`, get the usual counter, from t to n.
bool countThroughRow(const LoopExit& exit) {
  const Induction& counter = exit.counter;
  const Op *from = exit.origin->definedBy(PtrAdd), *to = exit.end->definedBy(PtrAdd);
  if (!from || !to || from->operand(0) != to->operand(0) || from->attributes.scale != counter.scale ||
      to->attributes.scale != counter.scale || counter.scale <= 0 || counter.step->is(1) || counter.step->is(-1) ||
      exit.test->is(Ne) || exit.side != 0)
    return false;
  Op& loop = counter.carried.loop;
  Builder early(exit.guard ? *exit.guard : loop);
  Value *first = early.resize(from->operand(1), Type::I64, true),
        *limit = early.resize(to->operand(1), Type::I64, true);
  Value* step = Builder(loop).resize(counter.step, Type::I64, true);
  auto replace = [&](Op& test, Value* index) {
    test.result()->replaceUsesWith(Builder(test).emit(test.is(ULt) ? SLt : SLe, {index, limit}));
  };
  if (exit.guard) replace(*exit.guard, first);
  Carried index = addCarried(loop, first);
  index.argument()->name = "index";
  index.setNext(
      Builder::atStart(loop.region()).at(loop.location).emit(Add, {index.argument(), step}, flag::NoSignedWrap));
  replace(*exit.test, index.next());
  return true;
}

void count(const LoopExit& exit) {
  if (countThroughRow(exit)) return;
  const Induction& counter = exit.counter;
  Op& loop = counter.carried.loop;
  Builder early(exit.guard ? *exit.guard : loop), before(loop);
  auto [distance, scale] = emitDistance(early, exit);
  Type type = distance.type();
  bool meets = exit.test->is(Ne);
  auto [step, limit] =
      meets ? emitMeeting(early, distance, counter.step->asInteger() * Bits(scale))
            : std::pair(before.emit(Mul, {before.resize(counter.step, type, true), before.integer(type, scale)}),
                        distance.value());
  auto replace = [&](Op& test, Value* gone) {
    Values operands = meets || exit.side == 0 ? Values{gone, limit} : Values{limit, gone};
    test.result()->replaceUsesWith(Builder(test).emit(meets ? ULt : test.is(ULt) ? SLt : SLe, operands));
  };
  if (exit.guard) replace(*exit.guard, before.zero(type));
  if (isInteger(exit.end->type()) && counter.carried.initial()->is(0) && counter.step == step && scale == 1)
    return replace(*exit.test, counter.carried.next());
  Carried gone = addCarried(loop, before.zero(type));
  gone.argument()->name = "gone";
  flag::Set promise = exit.end->type() == Type::Ptr ? flag::NoSignedWrap : 0;
  gone.setNext(Builder::atStart(loop.region()).at(loop.location).emit(Add, {gone.argument(), step}, promise));
  replace(*exit.test, gone.next());
}

}  // namespace

bool countLoops(Function& function) {
  // All are found first, because loops may share a guard.
  std::vector<LoopExit> exits;
  for (Op* loop : collect(function.body(), Loop))
    if (auto exit = exitOf(*loop)) exits.push_back(*exit);
  std::ranges::for_each(exits, count);
  return !exits.empty();
}

}  // namespace unweave::rewrite
