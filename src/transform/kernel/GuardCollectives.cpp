// A collective waits for every living lane that its mask names. Mostly those that are absent just exit, but here they
// come to another, and a GPU makes the two one:
//
//   if (lane < 16) a = __shfl_xor_sync(~0, v, 16); else b = __shfl_xor_sync(~0, w, 16);
//
// So each thread notes the lanes that it has missed. If one of them later comes to a collective that names the thread,
// then either the thread is there and sees it, or the two have missed each other. That is looked for ahead of each
// barrier and at the end, where the warp is together. Only a kernel in which such a pair can arise pays for this.
#include "transform/kernel/GuardCollectives.h"

#include <algorithm>

#include "analysis/control/Nesting.h"
#include "analysis/control/Uniformity.h"
#include "ir/Expr.h"
#include "ir/Limits.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;
using analysis::isBlockBarrier;

namespace {

bool awaits(const Op& op) { return op.hasFlag(flag::Awaits); }

/// Up to the first barrier.
std::optional<bool> findsCollectiveFrom(const Op* op) {
  for (; op; op = op->next())
    if (isBlockBarrier(*op) || analysis::isOrHolds(*op, awaits)) return !isBlockBarrier(*op);
  return std::nullopt;
}

bool leadsToCollective(const Op& control) {
  for (const Op* op = &control; op; op = op->parentOp()) {
    if (std::optional<bool> found = findsCollectiveFrom(op->next())) return *found;
    bool isRepeated = op->parentOp() && op->parentOp()->is(Loop);
    if (isRepeated && findsCollectiveFrom(&op->parent().front()).value_or(false)) return true;
  }
  return false;
}

/// Whether lanes that pass a collective by can come to another, with no barrier between.
bool mayMeetAnother(const Op& collective, const analysis::Uniformity& uniformity) {
  const Op* mask = collective.operand(0)->definedBy(ActiveMask);
  for (const Op* inner = &collective; inner->parentOp(); inner = inner->parentOp()) {
    if (mask && &mask->parent() == &inner->parent()) return false;
    const Op& control = *inner->parentOp();
    bool keepsWarpTogether = uniformity.hasUniformCondition(control) || analysis::isOrHolds(control, isBlockBarrier);
    if (keepsWarpTogether) continue;
    auto isOtherArm = [&](const auto& arm) { return arm.get() != &inner->parent() && !collect(*arm, awaits).empty(); };
    if (std::ranges::any_of(control.regions(), isOtherArm) || leadsToCollective(control)) return true;
  }
  return false;
}

void failIf(const Builder& at, Expr lanes) {
  at.ifThen(lanes.apply(Ne, 0), [](const Builder& failing) {
    failing.create(
        Fail, {}, {},
        {.text = "the mask of this warp collective names lanes that meet it from another branch or iteration, "
                 "which is not supported; move it out of the branch, or name only the lanes that are in it"});
  });
}

void noteAbsent(Op& collective, Value* missed) {
  Builder at(collective);
  Expr named(at, collective.operand(0)), earlier(at, at.load(Type::I32, missed));
  Expr present(at, at.create(ActiveMask, {}, {Type::I32}).result());
  failIf(at, earlier & named & present);
  at.store(missed, earlier | (named & !present));
}

void compareNotes(const Builder& at, Value* missed) {
  Expr own(at, at.load(Type::I32, missed)), all = own.like(-1);
  Expr missing = all.apply(Ballot, own.apply(Ne, 0));
  at.ifThen(missing.apply(Ne, 0), [&](const Builder& some) {
    Value* lane = Expr(some, some.linearIndex(ThreadIdx)).apply(And, kWarpSize - 1);
    some.forRange(own.like(0), own.like(kWarpSize), own.like(1), [&](const Builder& each, Value* other) {
      Expr theirs(each, each.emit(ShuffleIndex, {all, own, other, own.like(kWarpSize)}));
      Expr both = (theirs.with(own) & theirs.with(missing)).apply(LShr, theirs.with(other));
      failIf(each, both & theirs.apply(LShr, theirs.with(lane)) & theirs.like(1));
    });
  });
  at.store(missed, own.like(0));
}

}  // namespace

void guardCollectives(Function& kernel) {
  std::vector<Op*> collectives = collect(kernel.body(), awaits);
  if (collectives.empty()) return;
  analysis::Uniformity uniformity(kernel, analysis::Uniformity::Group::InStep);
  auto first = std::ranges::find_if(collectives, [&](const Op* op) { return mayMeetAnother(*op, uniformity); });
  if (first == collectives.end()) return;

  Location location = (*first)->location;
  Builder start = Builder::atStart(kernel.body()).at(location);
  Value* missed = start.create(Local, {start.integer(Type::I64, 4)}, {Type::Ptr}, {.stride = 4}).result();
  missed->name = "missed_lanes";
  start.store(missed, start.zero(Type::I32));
  for (Op* collective : collectives) noteAbsent(*collective, missed);
  for (Op* barrier : collect(kernel.body(), isBlockBarrier)) compareNotes(Builder(*barrier).at(location), missed);
  compareNotes(Builder::atEnd(kernel.body()).at(location), missed);
}

}  // namespace unweave::transform
