// A cross entropy reads each row in order, and then one more element: z[label]. That one belongs to another thread, or
// with a bad label to another block, so every addition to the gradient would have to be atomic. Instead its term is put
// aside, and a second launch finds the address again and adds it:
//
//   launch {                                         launch {
//     if t == 0 { atomic d_z[label] += -g }            if t == 0 { terms[row] = -g }
//     for i { atomic d_z[i] += g * p(i) }      =>      for i { d_z[i] = g * p(i) }
//   }                                                }
//                                                    launch { atomic d_z[label] += terms[row] }
#include "autodiff/schedule/Strays.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/index/Guards.h"
#include "analysis/index/Invariants.h"
#include "autodiff/Shadows.h"
#include "autodiff/schedule/MergeAdditions.h"
#include "autodiff/schedule/Skeleton.h"
#include "ir/Expr.h"

namespace unweave::autodiff::schedule {

using namespace ir;
using enum Opcode;

namespace {

constexpr size_t kMostStrays = 8;
/// Without a loop or a guard to make them rare, there must be this many other loads for each stray.
constexpr size_t kOthersPerStray = 4;

/// The values that are at most zero wherever `op` runs, as under `if (lane == 0)`.
Values pinnedAt(const Op& op) {
  Values pinned;
  for (const analysis::Guard& guard : analysis::guardsAround(op.parent()))
    if (guard.isUpper && guard.limit->is(guard.isStrict ? 1 : 0)) pinned.push_back(guard.value);
  return pinned;
}

bool comesFromMemory(Value* value) {
  auto isLoaded = [](const Value* source) { return source->definedBy(Load) != nullptr; };
  return std::ranges::any_of(analysis::closureOf({value}, analysis::sourcesOf), isLoaded);
}

/// Whether an address was looked up, or is one for a whole row of threads, as that of the row's first element is.
bool ignoresThread(Value* address, const analysis::Invariants& invariants, analysis::Indices& indices) {
  auto numbersRows = [&](const analysis::Term& term) {
    const Value* digit = term.digit.value;
    if (!digit || digit->definedBy(BlockIdx)) return true;
    if (const Op* thread = digit->definedBy(ThreadIdx)) return thread->attributes.axis != 0;
    auto division = invariants.divisionOf(digit);
    return division && !division->isRemainder;
  };
  std::vector<analysis::Term> terms = indices.termsOf(address);
  auto varies = [](const analysis::Term& term) { return static_cast<bool>(term.digit); };
  return comesFromMemory(address) || (std::ranges::any_of(terms, varies) && std::ranges::all_of(terms, numbersRows));
}

/// Whether another launch can find, at little cost, where a load happened.
bool canBeFoundAgain(const Op& launch, Op& load, KernelFacts& facts) {
  Skeleton skeleton(launch, {&load});
  return std::ranges::all_of(skeleton.effects(),
                             [&](const Op* op) { return op == &load || (op->is(Load) && facts.isConstant(*op)); });
}

/// The sizes of a launch, with one thread along each axis of the block on which only the first reaches a stray.
Values shapeFor(const Op& launch, const Reversals& strays) {
  Values shape(launch.operands().begin(), launch.operands().begin() + launch_operand::SharedBytes);
  for (unsigned axis = 0; axis < 3; ++axis) {
    auto isThread = [&](const Value* v) { return v->definedBy(ThreadIdx) && v->op()->attributes.axis == axis; };
    auto isForFirst = [&](Reversal stray) { return std::ranges::any_of(pinnedAt(*stray.load), isThread); };
    if (std::ranges::all_of(strays, isForFirst))
      shape[launch_operand::Block + axis] = launch.function().integer(Type::I64, 1);
  }
  return shape;
}

/// The element of `terms` that belongs to the thread.
Value* slotIn(const Builder& at, Value* terms, const Values& shape) {
  Expr index(at, at.zero(Type::I64));
  for (unsigned operand : {2, 1, 0, 5, 4, 3}) {
    if (shape[operand]->is(1)) continue;
    Value* coordinate = at.coordinate(operand < launch_operand::Block ? BlockIdx : ThreadIdx, operand % 3);
    Expr first = index * index.with(shape[operand]);
    index = first + index.with(at.cast(ZExt, coordinate, Type::I64));
  }
  return at.ptrAdd(terms, index, terms->op()->attributes.stride);
}

}  // namespace

std::vector<Op*> loadsOf(const Reversals& reversals) {
  std::vector<Op*> loads;
  for (auto [load, addition] : reversals) loads.push_back(load);
  return loads;
}

Reversals findStrays(const Op& launch, const Reversals& all, KernelFacts& facts) {
  auto isInLoop = [](Reversal reversal) { return analysis::loopDepth(*reversal.load) != 0; };
  if (all.size() < 2 || std::ranges::all_of(all, isInLoop)) return {};
  analysis::Invariants invariants(launch);
  analysis::Indices indices = invariants.affineIndices();
  Reversals strays = all;
  std::erase_if(strays, [&](Reversal reversal) {
    return isInLoop(reversal) || !ignoresThread(reversal.load->operand(0), invariants, indices);
  });
  size_t others = all.size() - strays.size();
  bool areRare = std::ranges::any_of(all, isInLoop) || others >= kOthersPerStray * strays.size() ||
                 std::ranges::none_of(strays, [](Reversal stray) { return pinnedAt(*stray.load).empty(); });
  auto canWait = [&](Reversal stray) { return canBeFoundAgain(launch, *stray.load, facts); };
  bool isWorthIt = others != 0 && strays.size() <= kMostStrays && areRare && std::ranges::all_of(strays, canWait);
  return isWorthIt ? strays : Reversals{};
}

void putOff(Op& launch, const Reversals& strays, Value* test, Value* buffer, Value* gradient) {
  Builder before(launch), after = Builder::after(launch);
  Values shape = shapeFor(launch, strays);
  Expr threads(before, before.cast(ZExt, test, Type::I64));
  for (Value* size : shape) threads = threads * threads.with(size);
  Values terms;
  for (auto [load, addition] : strays) {
    int64_t size = byteSize(termOf(*addition)->type());
    terms.push_back(
        before.create(Alloc, {threads * static_cast<double>(size)}, {Type::Ptr}, {.stride = size}).result());
    terms.back()->name = "stray_" + gradient->name;
  }

  auto add = [&](const Op& load, const Builder& at, Value* address) {
    size_t index = std::ranges::find(strays, &load, &Reversal::load) - strays.begin();
    const Op& addition = *strays[index].addition;
    Value* term = at.load(termOf(addition)->type(), slotIn(at, terms[index], shape));
    accessShadow(at, AtomicAdd, {rebase(at, address, buffer, gradient), term}, accessedType(addition),
                 addition.attributes);
  };
  Op& second = Skeleton(launch, loadsOf(strays)).emit(Builder::atEnd(after.createIf(test).region(0)), add);
  second.attributes.text = "add_stray_" + gradient->name;
  for (unsigned operand = launch_operand::Block; operand < shape.size(); ++operand)
    if (shape[operand] != launch.operand(operand)) resizeLaunch(second, operand, shape[operand]);

  for (size_t i = 0; i < strays.size(); ++i) {
    Op& addition = *strays[i].addition;
    Op& choice = Builder(addition).createIf(test);
    Builder aside = Builder::atEnd(choice.region(0)).at(addition.location);
    aside.store(slotIn(aside, terms[i], shape), termOf(addition));
    addition.moveBefore(choice.region(1).yield());
    after.create(Free, {terms[i]});
  }
}

}  // namespace unweave::autodiff::schedule
