#include "autodiff/host/Footprints.h"

#include <algorithm>
#include <limits>

#include "analysis/control/Loops.h"
#include "analysis/index/Invariants.h"
#include "ir/Expr.h"
#include "ir/Memory.h"
#include "rewrite/guards/Coverage.h"

namespace unweave::autodiff {

using namespace ir;
using rewrite::Span;

namespace {

constexpr int64_t kFarthest = std::numeric_limits<int64_t>::max();

bool variesInLoop(const Value* value) {
  if (value->isLiteral()) return false;
  return value->isArgument() ? value->region()->parentOp() != nullptr : analysis::loopDepth(*value->op()) != 0;
}

/// Bounds on such a kernel would have the host look at addresses, which the backward function does not keep.
bool looksAtAddresses(const Op& launch, const analysis::Invariants& invariants) {
  auto looks = [&](const Op& op) {
    return (op.is(Opcode::PtrToInt) || op.info().shape == Shape::IntCompare) && op.operand(0)->type() == Type::Ptr &&
           invariants.contains(op.result());
  };
  return !collect(launch.region(), looks).empty();
}

}  // namespace

Footprints::Footprints(const PrimalProgram& program, const Objects& objects) : program_(program), objects_(objects) {
  findWrittenInParts();
  for (Op* op : hostOps(*program.function)) {
    if (!op->is(Opcode::Launch)) {
      addHostAction(*op);
      continue;
    }
    for (Use use : {Use::Read, Use::Write}) addLaunch(*op, use);
  }
}

void Footprints::findWrittenInParts() {
  auto mayMove = [&](Value* value) {
    if (value->type() == Type::Ptr) return variesInLoop(program_.offsets.of(value).offset);
    return !isFloat(value->type()) && variesInLoop(value);
  };
  for (const Op* op : hostOps(*program_.function)) {
    Objects written = program_.writtenBy(*op) & objects_;
    if (!written.empty() &&
        std::ranges::any_of(op->is(Opcode::Launch) ? freeValues(op->region()) : Values{op->operand(0)}, mayMove))
      writtenInParts_ |= written;
  }
}

void Footprints::addHostAction(const Op& op) {
  Function& function = *program_.function;
  auto add = [&](Use use, Value* pointer, Value* bytes) {
    Span span{function.integer(Type::I64, 0), bytes, function.boolean(true)};
    touches_[&op].push_back({use, program_.offsets.of(pointer), span, span});
  };
  if (op.is(Opcode::Alloc)) add(Use::Write, op.result(), function.integer(Type::I64, kFarthest));
  // What the host loads comes from the log.
  if (!op.has(trait::Writes)) return;
  for (const MemoryEffect& effect : memoryEffectsOf(op)) {
    Value* bytes = effect.length ? effect.length : function.integer(Type::I64, static_cast<int64_t>(effect.mostBytes));
    add(effect.writes ? Use::Write : Use::Read, effect.pointer, bytes);
  }
}

void Footprints::addLaunch(Op& launch, Use use) {
  analysis::Invariants invariants(launch);
  analysis::Indices indices = invariants.affineIndices();
  bool isOpaque = looksAtAddresses(launch, invariants);
  std::vector<std::pair<Value*, std::vector<Op*>>> byBase;
  for (Op* access :
       collect(launch.region(), [&](const Op& op) { return use == Use::Read ? op.loads() : op.stores(); })) {
    Objects reached = program_.offsets.reachedBy(access->operand(0));
    if ((reached & objects_).empty()) continue;
    Value* base = indices.baseOf(access->operand(0));
    if (launch.region().defines(base)) {
      touches_[&launch].push_back({use, {.candidates = reached}});
      continue;
    }
    auto group = std::ranges::find(byBase, base, &decltype(byBase)::value_type::first);
    (group == byBase.end() ? byBase.emplace_back(base, 0) : *group).second.push_back(access);
  }
  for (const auto& [base, accesses] : byBase) {
    Touch& touch = touches_[&launch].emplace_back(Touch{use, program_.offsets.of(base)});
    if (isOpaque) continue;
    if (!(touch.place.candidates & writtenInParts_).empty()) touch.reached = rewrite::emitSpan(launch, base, accesses);
    if (use == Use::Write) touch.covered = rewrite::emitCoveredSpan(launch, base, accesses);
  }
}

Objects Footprints::touchedBy(const Op& op) const {
  Objects touched;
  if (auto found = touches_.find(&op); found != touches_.end())
    for (const Touch& touch : found->second) touched |= touch.place.candidates;
  return touched & objects_;
}

std::vector<Footprints::Touch> Footprints::touchesOf(const Op& action, unsigned object, Use use) const {
  std::vector<Touch> touches = touches_.at(&action);
  std::erase_if(touches,
                [&](const Touch& touch) { return touch.use != use || !touch.place.candidates.contains(object); });
  return touches;
}

Value* Footprints::Touch::leadsTo(const Builder& at, unsigned object, const Cloner& values) const {
  return !place.which || place.isFixed() ? at.boolean(true) : Expr(at, values[place.which]).equals(object).value();
}

Effect Footprints::effectOf(const Builder& at, const Op& action, unsigned object, Value* bytes,
                            const Cloner& values) const {
  Expr reads(at, at.boolean(false)), writes = reads, covers = reads;
  for (const Touch& touch : touchesOf(action, object, Use::Read))
    reads = reads | reads.with(touch.leadsTo(at, object, values));
  for (const Touch& touch : touchesOf(action, object, Use::Write)) {
    Expr isHit(at, touch.leadsTo(at, object, values));
    writes = writes.value()->is(0) ? isHit : writes | isHit;
    if (!touch.covered) continue;
    auto of = [&](Value* value) { return Expr(at, values[value]); };
    Expr offset = of(touch.place.offset);
    covers = covers | (isHit & of(touch.covered->isValid) & (offset + of(touch.covered->begin) <= 0) &
                       (offset + of(touch.covered->end) >= offset.with(bytes)));
  }
  return {reads, writes, covers & !reads};
}

Footprints::Range Footprints::rangeOf(const Builder& at, const Op& action, unsigned object, Use use,
                                      const Cloner& values) const {
  const Range none = Range::none(at), all{none.end, none.begin};
  auto choose = [&](Value* condition, const Range& a, const Range& b) {
    return Range{at.select(condition, a.begin, b.begin), at.select(condition, a.end, b.end)};
  };
  Range range = none;
  for (const Touch& touch : touchesOf(action, object, use)) {
    Range reached = all;
    if (touch.reached) {
      auto moved = [&](Value* bound) { return at.emit(Opcode::Add, {values[touch.place.offset], values[bound]}); };
      reached = choose(values[touch.reached->isValid], {moved(touch.reached->begin), moved(touch.reached->end)}, all);
    }
    range = range.joined(at, choose(touch.leadsTo(at, object, values), reached, none));
  }
  return range;
}

Footprints::Range Footprints::Range::none(const Builder& at) {
  return {at.integer(Type::I64, kFarthest), at.zero(Type::I64)};
}

Footprints::Range Footprints::Range::joined(const Builder& at, const Range& other) const {
  return {at.emit(Opcode::SMin, {begin, other.begin}), at.emit(Opcode::SMax, {end, other.end})};
}

Value* Footprints::Range::overlaps(const Builder& at, const Range& other) const {
  return at.emit(Opcode::SLt, {at.emit(Opcode::SMax, {begin, other.begin}), at.emit(Opcode::SMin, {end, other.end})});
}

}  // namespace unweave::autodiff
