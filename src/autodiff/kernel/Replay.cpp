#include "autodiff/kernel/Replay.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/index/Invariants.h"
#include "analysis/memory/ProgramOrder.h"
#include "autodiff/DerivativeFunction.h"
#include "ir/Expr.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// A copy of the buffer would not be where the addresses in other buffers lead.
void refuseIfPointedInto(const Value* buffer, Location write) {
  const Function& function = buffer->region()->function();
  for (const Value* other : function.body().arguments()) {
    if (std::ranges::count(function.buffer(other->index()).pointsInto, buffer->index()) == 0) continue;
    refuse(
        write,
        fmt::format("cannot differentiate an update of '{}' while '{}' holds its address", buffer->name, other->name),
        "keep an index instead of the address");
  }
}

/// Nothing unless the kernel works at an offset that it is given, as on one row of a history.
std::optional<rewrite::Span> emitPartReached(Op& launch, const Value* buffer, const analysis::PointsTo& pointsTo) {
  std::vector<Op*> accesses = rewrite::accessesTo(buffer, launch.region(), pointsTo);
  analysis::Invariants invariants(launch);
  analysis::Indices indices = invariants.affineIndices();
  auto isAtOffset = [&](const Op* access) {
    return std::ranges::any_of(indices.termsOf(access->operand(0)),
                               [](const analysis::Term& term) { return !term.digit && !term.sizes.empty(); });
  };
  return std::ranges::all_of(accesses, isAtOffset) ? rewrite::emitSpan(launch, buffer, accesses) : std::nullopt;
}

/// Leaves the rest of the copy unwritten.
void narrowCopy(Op& copy, const rewrite::Span& span) {
  Builder at(copy);
  Expr size(at, copy.operand(2)), isValid(at, span.isValid);
  Expr begin = select(isValid, size.with(span.begin).apply(Opcode::SMax, 0), size.like(0));
  Expr end = select(isValid, size.with(span.end).apply(Opcode::SMin, size), size);
  for (size_t side : {0, 1}) copy.setOperand(side, at.ptrAdd(copy.operand(side), begin, 1));
  copy.setOperand(2, (end - begin).apply(Opcode::SMax, 0));
}

struct Read {
  const Op* op;
  MemoryEffect effect;
};

/// Those that a replay makes: it prints nothing, and the results of atomics come from the log.
std::vector<Read> readsIn(const Region& kernel) {
  std::vector<Read> reads;
  walk(kernel, [&](const Op& op) {
    for (const MemoryEffect& effect : memoryEffectsOf(op))
      if (effect.reads && !op.isAtomic() && !op.is(Opcode::Print)) reads.push_back({&op, effect});
  });
  return reads;
}

}  // namespace

Replay::Replay(Op& launch, const analysis::PointsTo& pointsTo, bool undoesStores) : launch_(launch) {
  analysis::ProgramOrder order(launch.region());
  std::vector<Op*> loads = collect(launch.region(), Opcode::Load);
  repeatable_.insert(loads.begin(), loads.end());
  std::vector<Read> reads = readsIn(launch.region());

  Values written;
  walk(launch.region(), [&](Op& op) {
    if (op.is(Opcode::Print) || op.is(Opcode::Fail) || op.is(Opcode::Fence)) needless_.push_back(&op);
    bool isSeen = false;
    for (const MemoryEffect& effect : memoryEffectsOf(op)) {
      auto seesIt = [&](const Read& read) {
        return order.mayFollow(*read.op, op) && pointsTo.mayOverlap(read.effect, effect);
      };
      isSeen |= effect.writes && std::ranges::any_of(reads, seesIt);
    }
    if (op.has(trait::Writes) && !isSeen) needless_.push_back(&op);
    for (const MemoryEffect& effect : memoryEffectsOf(op)) {
      if (!isSeen || !effect.writes) continue;
      for (const Op* load : loads)
        if (order.mayFollow(op, *load) && pointsTo.mayOverlap(effectOf(*load), effect)) repeatable_.erase(load);
      for (const analysis::Target& target : pointsTo.of(effect.pointer).targets) {
        if (!target.object->isArgument() || std::ranges::count(written, target.object) != 0) continue;
        refuseIfPointedInto(target.object, op.location);
        written.push_back(target.object);
      }
    }
  });
  for (Value* buffer : written) written_.emplace_back(buffer, emitPartReached(launch, buffer, pointsTo));
  std::erase_if(loads, [&](const Op* load) { return !undoesStores || repeatable_.contains(load); });
  restoreTiles_.emplace(launch.region(), pointsTo, loads, needless_);
}

void Replay::confineEffects() {
  for (Op* op : needless_) op->erase();
  for (const auto& [buffer, reached] : written_) {
    Value* copy = copyOf(launch_, buffer, launch_.function().boolean(false));
    if (reached) narrowCopy(**std::ranges::find(copy->users(), Opcode::Copy, &Op::opcode), *reached);
    walk(launch_.region(), [&](Op& op) {
      for (size_t i = 0; i < op.operands().size(); ++i)
        if (op.operand(i) == buffer) op.setOperand(i, copy);
    });
  }
}

}  // namespace unweave::autodiff
