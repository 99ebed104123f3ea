#include "autodiff/checkpoint/Revolve.h"

#include <algorithm>

#include "analysis/control/TripCount.h"
#include "ir/Expr.h"
#include "rewrite/build/Binomial.h"

namespace unweave::autodiff::checkpoint {

using namespace ir;

namespace {

constexpr int64_t kFewestSlots = 4, kMostSlots = 64;

unsigned slotsFor(const TapedLoop& taped) {
  const Rerun& rerun = taped.rerun;
  // Each level of an undo log takes twice the memory of its buffer.
  if (std::ranges::any_of(rerun.logged, &Rerun::Memory::changesInLoop)) return kFewestSlots;
  int64_t bytes = byteSize(taped.mirror.iteration()->type());
  for (size_t index : rerun.carried) bytes += byteSize(taped.loop->result(index)->type());
  for (const Rerun::Element& element : rerun.elements) bytes += byteSize(element.type);
  for (const Rerun::Memory& array : rerun.copied)
    if (array.changesInLoop) bytes += ArrayCopies::bytesPerThread(array.object);
  return std::clamp(kBytesPerLoop / bytes, kFewestSlots, kMostSlots);
}

/// Adds carried values to a loop, and returns its results for them.
Values carry(Op& loop, const Values& initial, const std::function<Values(const Values&)>& step) {
  size_t first = loop.numResults();
  Values arguments, results;
  for (Value* value : initial) {
    Carried carried = addCarried(loop, value);
    carried.argument()->name = carried.result()->name = value->name;
    arguments.push_back(carried.argument());
    results.push_back(carried.result());
  }
  Values next = step(arguments);
  for (size_t i = 0; i < next.size(); ++i) Carried{loop, first + i}.setNext(next[i]);
  return results;
}

/// The stack of a loop's checkpoints, but for what is logged.
class Checkpoints {
 public:
  Checkpoints(const TapedLoop& taped, const IterationCopy& run, Storage& storage, unsigned slots)
      : taped_(taped), run_(run), iterations_(storage, taped.mirror.iteration()->type(), slots, "iteration") {
    for (size_t index : taped.rerun.carried) {
      const Value* argument = taped.loop->region().argument(index);
      carried_.emplace_back(storage, argument->type(), slots, argument->name);
    }
    for (const Rerun::Element& element : taped.rerun.elements)
      elements_.emplace_back(storage, element.type, slots, element.object->name);
    for (const Rerun::Memory& array : taped.rerun.copied)
      if (array.changesInLoop) arrays_.emplace_back(storage, array.object, array.word, slots);
  }

  /// `runs` says whether the thread has any iteration at all. If not, the addresses of its elements may be wild.
  void save(const Builder& at, Value* slot, Value* iteration, const Values& values, Value* runs) const {
    iterations_.store(at, slot, iteration);
    for (size_t i = 0; i < carried_.size(); ++i) carried_[i].store(at, slot, values[i]);
    forEachElement(at, runs, [&](const Builder& inside, const Column& column, Value* address) {
      column.store(inside, slot, inside.load(column.type(), address));
    });
    ArrayCopies::copyAll(at, arrays_, slot, ArrayCopies::Way::Save);
  }

  /// Returns the carried values.
  Values restore(const Builder& at, Value* slot, Value* runs) const {
    ArrayCopies::copyAll(at, arrays_, slot, ArrayCopies::Way::Restore);
    forEachElement(at, runs, [&](const Builder& inside, const Column& column, Value* address) {
      inside.store(address, column.load(inside, slot));
    });
    Values values;
    for (const Column& column : carried_) values.push_back(column.load(at, slot));
    return values;
  }

  Value* iterationIn(const Builder& at, Value* slot) const { return iterations_.load(at, slot); }

 private:
  template <class Visit>
  void forEachElement(const Builder& at, Value* runs, Visit&& visit) const {
    at.ifThen(runs, [&](const Builder& inside) {
      for (size_t i = 0; i < elements_.size(); ++i)
        visit(inside, elements_[i], run_.reach(taped_.rerun.elements[i].address, at.position()));
    });
  }

  const TapedLoop& taped_;
  const IterationCopy& run_;
  Column iterations_;
  std::vector<Column> carried_, elements_;
  std::vector<ArrayCopies> arrays_;
};

class Revolver {
 public:
  Revolver(const TapedLoop& taped, const IterationCopy& run, Storage& storage, UndoLogLevels& undoLogs, unsigned slots)
      : taped_(taped), run_(run), undoLogs_(undoLogs), slots_(slots), stack_(taped, run, storage, slots) {
    Builder before(taped.mirror.loop());
    runs_ = taped.mirror.count() ? (Expr(before, taped.mirror.count()) > 0).value() : before.boolean(true);
    undoLogs.reserve(taped, slots);
  }

  State build() const {
    saveFirst();
    Builder at(taped_.mirror.turn()), end = Builder::atEnd(taped_.mirror.loop().region());
    Carried top = addCarried(taped_.mirror.loop(), at.zero(Type::I32));
    top.argument()->name = "top";
    Value* saved = stack_.iterationIn(at, top.argument());
    auto [slot, carried] = approach(at, saved, top.argument(), stack_.restore(at, top.argument(), runs_));

    Expr isSpent = Expr(end, saved).equals(Expr(end, taped_.mirror.iteration()));
    top.setNext(isSpent.with(slot) - isSpent.cast(Opcode::ZExt, Type::I32));
    undoLogs_.rollBack(taped_, slot, top.next());
    return {carried, undoLogs_.levelsAt(at, taped_, slot)};
  }

 private:
  void saveFirst() const {
    Op& loop = *run_[taped_.loop];
    Builder entry(loop);
    Values initial;
    for (size_t index : taped_.rerun.carried) initial.push_back(Carried{loop, index}.initial());
    stack_.save(entry, entry.zero(Type::I32), entry.zero(taped_.mirror.iteration()->type()), initial, loop.operand(0));
  }

  /// Goes from the checkpoint on top to the mirror's iteration. Returns the new top, and the carried values.
  std::pair<Value*, Values> approach(const Builder& at, Value* from, Value* top, const Values& restored) const {
    Expr goal(at, taped_.mirror.iteration());
    Op& loop = at.createLoop(goal.with(from) < goal);
    Carried reached = addCarried(loop, from), slot = addCarried(loop, top);
    reached.argument()->name = "reached";
    slot.argument()->name = slot.result()->name = "slot";

    Builder inside = Builder::atEnd(loop.region());
    Expr stop(inside,
              rewrite::emitNextCheckpoint(inside, reached.argument(), goal, slots_ - Expr(inside, slot.argument())));
    Expr isShort = stop < goal;
    reached.setNext(stop);
    slot.setNext(stop.with(slot.argument()) + isShort.cast(Opcode::ZExt, Type::I32));
    loop.region().yield().setOperand(0, isShort);
    Values carried = carry(loop, restored, [&](const Values& start) {
      Values atStop =
          advance(inside, reached.argument(), stop, {start, undoLogs_.levelsAt(inside, taped_, slot.argument())});
      inside.ifThen(isShort, [&](const Builder& saving) { stack_.save(saving, slot.next(), stop, atStop, runs_); });
      return atStop;
    });
    return {slot.result(), carried};
  }

  /// Runs the iterations from `from` up to `to`, as far as the thread ran them, and returns the carried values.
  Values advance(const Builder& at, Value* from, Value* to, const State& start) const {
    if (taped_.mirror.count()) to = at.emit(Opcode::SMin, {to, taped_.mirror.count()});
    Values results;
    at.forRange(from, to, at.integer(to->type(), 1), [&](const Builder& inside, Value* iteration) {
      iteration->name = "iteration";
      results = carry(*inside.position().parentOp(), start.carried, [&](const Values& carried) {
        IterationCopy step(run_, taped_, inside, iteration, carried);
        undoLogs_.noteWrites(taped_.loop->region(), step, start.levels);
        Values next;
        for (size_t index : taped_.rerun.carried) next.push_back(step[Carried{*taped_.loop, index}.next()]);
        return next;
      });
    });
    return results;
  }

  const TapedLoop& taped_;
  const IterationCopy& run_;
  UndoLogLevels& undoLogs_;
  unsigned slots_;
  Checkpoints stack_;
  Value* runs_;
};

/// What only later code overwrites is the same in every iteration.
void restoreOnce(const TapedLoop& taped, const IterationCopy& run, Storage& storage) {
  std::vector<ArrayCopies> arrays;
  for (const Rerun::Memory& array : taped.rerun.copied)
    if (!array.changesInLoop) arrays.emplace_back(storage, array.object, array.word, 1);
  Builder entry(*run[taped.loop]);
  ArrayCopies::copyAll(entry, arrays, entry.zero(Type::I32), ArrayCopies::Way::Save);
  ArrayCopies::copyAll(Builder(taped.mirror.loop()), arrays, entry.zero(Type::I32), ArrayCopies::Way::Restore);
}

}  // namespace

State revolve(const TapedLoop& taped, const IterationCopy& run, Storage& storage, UndoLogLevels& undoLogs,
              unsigned checkpoints) {
  restoreOnce(taped, run, storage);
  if (!taped.rerun.hasState()) return {};
  unsigned slots = checkpoints != 0 ? checkpoints : slotsFor(taped);
  slots = std::max(analysis::tripBound(*taped.loop, slots).value_or(slots), 1u);
  return Revolver(taped, run, storage, undoLogs, slots).build();
}

}  // namespace unweave::autodiff::checkpoint
