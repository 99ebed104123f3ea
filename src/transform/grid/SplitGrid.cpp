// The code between two grid barriers is a phase, and becomes a launch. Control flow around a barrier moves to the host:
//
//   launch { A; loop go { B; grid_barrier; C } }   =>   launch { A }; loop go { launch { B }; launch { C } }
//
// Where the host cannot work out the condition, each thread has a mask, and a phase does its work under that:
//
//   if c { A; grid_barrier; B }        =>   launch { if c { A } }; launch { if c { B } }
//   loop go { A; grid_barrier; B }     =>   loop while any thread is active {
//                                             launch { if active { A } }; launch { if active { B; active = go } } }
//
// Until the last step the phases are nested in the launch that they come from, and use each other's values freely.
#include "transform/grid/SplitGrid.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "rewrite/build/LoopGuard.h"
#include "transform/grid/CarriedArrays.h"
#include "transform/grid/Pointers.h"
#include "transform/grid/Registers.h"
#include "transform/grid/Resume.h"

namespace unweave::transform {
namespace {

using namespace ir;
using namespace grid;

/// Whether the next value may take the place of the current one as soon as it is computed.
bool isUpdatedInPlace(Carried carried, const Levels& levels) {
  const Region& body = carried.loop.region();
  const Op* update = carried.next()->op();
  if (!update || &update->parent() != &body || levels.splits(*update)) return false;
  std::unordered_set<const Value*> derived{carried.argument()};
  bool isPast = false, isNeeded = false;
  auto visit = [&](const Op& op) {
    if (std::ranges::none_of(op.operands(), [&](const Value* operand) { return derived.contains(operand); })) return;
    isNeeded |= isPast;
    if (op.isPure() && &op != update) derived.insert(op.result());  // it may be recomputed wherever it is used
  };
  for (const Op& op : body) {
    visit(op);
    for (const auto& nested : op.regions()) walk(*nested, visit);
    isPast |= &op == update;
  }
  return !isNeeded;
}

class Splitter {
 public:
  Splitter(Op& launch, const Levels& levels, Scratch& scratch, Registers& registers)
      : launch_(launch), levels_(levels), scratch_(scratch), registers_(registers) {}

  void split() {
    place(launch_.region().ops(), launch_.function().boolean(true));
    endPhase();
  }

 private:
  /// `mask` says which threads run the operations.
  void place(const std::vector<Op*>& ops, Value* mask) {
    for (Op* op : ops) {
      if (op->has(trait::Allocates)) continue;
      if (!levels_.splits(*op)) {
        op->moveBefore(under(mask, *op).position());
        hasWork_ |= (deepTraits(*op) & ~trait::Marks) != 0;
      } else if (op->is(Opcode::GridBarrier)) {
        endPhase();
        op->erase();
      } else if (op->is(Opcode::Loop)) {
        splitLoop(*op, mask);
      } else if (levels_.hostDecides(*op)) {
        splitBranch(*op, mask);
      } else {
        flattenBranch(*op, mask);
      }
    }
  }

  void flattenBranch(Op& branch, Value* mask) {
    for (unsigned side : {0, 1}) {
      std::vector<Op*> ops = branch.region(side).ops();
      if (ops.empty()) continue;
      Builder at = inPhase(branch);
      Value* taken = both(at, mask, side == 0 ? branch.operand(0) : at.emit(Opcode::Not, {branch.operand(0)}));
      for (Op* op : ops) op->moveBefore(branch);
      place(ops, taken);
    }
    Values results;
    for (Value* result : branch.results()) {
      Value* ifTrue = branch.region(0).yield().operand(result->index());
      Value* ifFalse = branch.region(1).yield().operand(result->index());
      if (ifTrue->isUndefined() || ifFalse->isUndefined()) {
        results.push_back(ifTrue->isUndefined() ? ifFalse : ifTrue);
        continue;
      }
      results.push_back(under(mask, branch).select(branch.operand(0), ifTrue, ifFalse));
      results.back()->name = result->name;
    }
    branch.replaceWith(results);
  }

  void splitBranch(Op& branch, Value* mask) {
    endPhase();
    for (const auto& arm : branch.regions()) {
      place(arm->ops(), mask);
      std::unordered_set<const Value*> inherited;
      for (Value* result : branch.results()) {
        if (levels_.isKnownToHost(result)) continue;
        Value* yielded = take(arm->yield(), result->index());
        // What a loop leaves behind can stay where it is.
        bool isLeftByLoop = yielded->definedBy(Opcode::Loop) && yielded->region() == arm.get();
        if (isLeftByLoop && registers_.hasSlot(yielded) && !registers_.hasSlot(result) &&
            inherited.insert(yielded).second)
          registers_.shareSlot(result, yielded);
        else
          registers_.assign(under(mask, arm->yield()), result, yielded);
      }
      endPhase();
    }
  }

  void splitLoop(Op& loop, Value* mask) {
    bool isMasked = !levels_.hostDecides(loop);
    std::vector<Carried> early, late;
    for (size_t i = 0; i < loop.numResults(); ++i) {
      Carried carried{loop, i};
      bool isOnHost = levels_.isKnownToHost(carried.argument());
      if (isOnHost && (!isMasked || carried.result()->isUnused())) continue;
      registers_.assign(under(mask, loop), carried.result(), carried.initial());
      if (!isOnHost) registers_.shareSlot(carried.argument(), carried.result());
      (!isOnHost && isUpdatedInPlace(carried, levels_) ? early : late).push_back(carried);
    }
    Value* active = isMasked ? addMask(loop, mask) : mask;
    // With no thread active, nothing vouches for the loop's bounds.
    if (!isMasked && !mask->isLiteral()) {
      Value* isEntered = any(inPhase(loop), mask, loop);
      loop.setOperand(0, both(Builder(loop), isEntered, loop.operand(0)));
    }
    endPhase();

    Op& yield = loop.region().yield();
    place(loop.region().ops(), active);
    for (Carried carried : early) {
      registers_.assign(Builder::after(*carried.next()->op()), carried.result(), carried.next());
      registers_.shareSlot(carried.next(), carried.result());
    }
    for (Carried carried : late) registers_.assign(under(active, yield), carried.result(), carried.next());
    if (isMasked) {
      registers_.assign(under(active, yield), active, yield.operand(0));
      yield.setOperand(0, any(under(active, yield), yield.operand(0), yield));
    }
    endPhase();
    for (size_t i = 0; i < loop.numResults(); ++i) {
      if (levels_.isKnownToHost(loop.region().argument(i))) continue;
      take(loop, i + 1);
      take(yield, i + 1);
    }
  }

  /// The first iteration runs whether or not a thread is active, which saves the host from waiting to learn that.
  Value* addMask(Op& loop, Value* mask) {
    Builder at = inPhase(loop);
    Value* active = addCarried(loop, at.boolean(false)).argument();
    active->name = "active";
    registers_.assign(at, active, both(at, mask, loop.operand(0)));
    loop.setOperand(0, at.boolean(true));
    return active;
  }

  /// Ends the phase, and tells the host at `position` whether `condition` held in a thread that passed `at`.
  Value* any(const Builder& at, Value* condition, Op& position) {
    Value* done = scratch_.allocate("all_done", at.integer(Type::I64, 1), byteSize(Type::I32));
    at.ifThen(condition, [&](const Builder& inside) { inside.store(done, at.zero(Type::I32)); });
    Builder before(*endPhase()), host(position);  // the phase may join the last, and take `at` with it
    before.create(Opcode::Fill, {done, host.integer(Type::I8, 1), host.integer(Type::I64, byteSize(Type::I32))});
    return host.emit(Opcode::Eq, {host.load(Type::I32, done), host.zero(Type::I32)});
  }

  static Value* both(const Builder& at, Value* a, Value* b) { return a->is(1) ? b : at.emit(Opcode::And, {a, b}); }

  /// Removes from host code an operand that differs from thread to thread.
  static Value* take(Op& op, size_t index) {
    Value* operand = op.operand(index);
    op.setOperand(index, op.function().undefined(operand->type()));
    return operand;
  }

  /// The end of the current phase. If there is none, one begins before `position`.
  Builder inPhase(Op& position) {
    if (!phase_) {
      phase_ =
          &Builder(position).at(launch_.location).create(Opcode::Launch, launch_.operands(), {}, launch_.attributes);
      phase_->addRegion().yield().location = launch_.location;
    }
    return Builder::atEnd(phase_->region()).at(position.location);
  }

  /// The same, for the threads of `mask`.
  Builder under(Value* mask, Op& position) {
    Builder at = inPhase(position);
    if (mask->is(1)) return at;
    if (!guard_ || guard_->next() != &at.position() || guard_->operand(0) != mask) {
      guard_ = &at.createIf(mask);
      Builder::atEnd(guard_->region(1)).create(Opcode::Exit, {});
    }
    return Builder::atEnd(guard_->region(0)).at(position.location);
  }

  /// Returns the launch. A phase that only computes and carries values need not wait for a barrier, and joins the last.
  Op* endPhase() {
    Op* phase = std::exchange(phase_, nullptr);
    Op* previous = phase ? phase->previous() : nullptr;
    guard_ = nullptr;
    if (std::exchange(hasWork_, false) || !previous || !previous->is(Opcode::Launch)) return phase;
    for (Op* op : phase->region().ops()) op->moveBefore(previous->region().yield());
    phase->erase();
    return previous;
  }

  Op& launch_;
  const Levels& levels_;
  Scratch& scratch_;
  Registers& registers_;
  Op* phase_ = nullptr;
  Op* guard_ = nullptr;
  bool hasWork_ = false;
};

void split(Op& launch) {
  if (launch.attributes.text.empty()) launch.attributes.text = launch.function().name;
  // A guard would take launches of its own, to hand on what the loop carries.
  for (Op* loop : collect(launch.region(), Opcode::Loop))
    if (!collect(loop->region(), endsPhase).empty() || endsPhase(*loop)) rewrite::absorbGuard(*loop);
  encodePointers(launch);
  Levels levels(launch);
  Scratch scratch(launch);
  Registers registers(launch, levels, scratch);
  Splitter(launch, levels, scratch, registers).split();
  registers.connectPhases();
  carryArrays(launch, scratch);
  for (Op* phase : collect(launch.region(), Opcode::Launch)) {
    auto isSeen = [](const Op& op) { return op.has(trait::Writes | trait::Acts | trait::Orders); };
    if (collect(phase->region(), isSeen).empty()) phase->erase();
  }
  for (Op* op : launch.region().ops()) op->moveBefore(launch);
  launch.erase();
}

}  // namespace

bool hasPhases(const Function& function) { return !collect(function.body(), endsPhase).empty(); }

void splitAtGridBarriers(Function& function) {
  for (Op* launch : collect(function.body(), Opcode::Launch))
    if (!collect(launch->region(), endsPhase).empty()) split(*launch);
  for (Op* loop : collect(function.body(), Opcode::Loop)) loop->attributes.flags &= ~flag::Evaluated;
}

void splitOnlyAtGridBarriers(Function& function) {
  for (Op* loop : collect(function.body(), Opcode::Loop)) loop->attributes.flags &= ~flag::Evaluated;
  for (Op* launch : collect(function.body(), Opcode::Launch))
    if (!collect(launch->region(), Opcode::GridBarrier).empty()) makeResumable(*launch);
  splitAtGridBarriers(function);
}

}  // namespace unweave::transform
