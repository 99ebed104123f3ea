#include "autodiff/checkpoint/UndoLogLevels.h"

#include <algorithm>

#include "analysis/control/Nesting.h"
#include "ir/Expr.h"

namespace unweave::autodiff::checkpoint {

using namespace ir;

namespace {

/// Makes the threads that some code orders by its barriers wait for one another.
class Meeting {
 public:
  /// Of `first` and, if asked, of all that follows it in its region. It takes place among the threads that are `at`.
  /// `isOfBlock` asks for the whole block in any case.
  Meeting(const Builder& at, const Op& first, bool withRest, bool isOfBlock) : ofBlock_(isOfBlock) {
    bool ofWarp = false;
    for (const Op* op = &first; op; op = withRest ? op->next() : nullptr) {
      ofBlock_ |= analysis::isOrHolds(*op, analysis::isBlockBarrier);
      ofWarp |= analysis::isOrHolds(*op, [](const Op& other) { return other.is(Opcode::WarpBarrier); });
    }
    if (ofWarp && !ofBlock_) lanes_ = at.emit(Opcode::ActiveMask, {});
  }

  void hold(const Builder& at) const {
    if (ofBlock_) at.create(Opcode::Barrier, {});
    if (lanes_) at.create(Opcode::WarpBarrier, {lanes_});
  }

 private:
  bool ofBlock_;
  Value* lanes_ = nullptr;
};

}  // namespace

/// The places in a unit where the writes to one object go over to a new level: at the start of each loop that needs the
/// object, and at the end of each branch around such a loop, since threads that skip the branch may write too.
class UndoLogLevels::Cuts {
 public:
  Cuts(const Region& unit, const std::vector<const TapedLoop*>& loops, const Value* object) : unit_(unit) {
    for (const TapedLoop* taped : loops) {
      if (std::ranges::count(taped->rerun.logged, object, &Rerun::Memory::object) == 0) continue;
      for (Op *op = taped->loop, *mirror = &taped->mirror.loop(); unit.encloses(&op->parent()); op = op->parentOp()) {
        mirrors_.emplace(op, mirror);
        if (taped->rerun.keepsBlockTogether) together_.insert(op);
        mirror = mirror->parentOp();
      }
    }
  }

  const Op* lastBefore(const Op& write) const {
    for (const Op* op = &write; unit_.encloses(&op->parent()); op = op->parentOp())
      for (const Op* cut = op->is(Opcode::Loop) ? op : op->previous(); cut; cut = cut->previous())
        if (mirrors_.contains(cut)) return cut;
    return nullptr;
  }

  Op& mirrorOf(const Op* cut) const { return *mirrors_.at(cut); }
  bool keepsBlockTogether(const Op* cut) const { return together_.contains(cut); }

 private:
  const Region& unit_;
  std::unordered_map<const Op*, Op*> mirrors_;
  std::unordered_set<const Op*> together_;
};

UndoLog& UndoLogLevels::logOf(const Rerun::Memory& memory) {
  return undoLogs_.try_emplace(memory.object, storage_, memory.object, memory.word).first->second;
}

void UndoLogLevels::reserve(const TapedLoop& taped, unsigned slots) {
  for (const Rerun::Memory& memory : taped.rerun.logged)
    if (memory.changesInLoop) logOf(memory).reserve(*taped.loop, slots);
}

UndoLogLevels::Levels UndoLogLevels::levelsAt(const Builder& at, const TapedLoop& taped, Value* slot) {
  Levels levels;
  for (const Rerun::Memory& memory : taped.rerun.logged)
    if (memory.changesInLoop)
      levels.push_back({memory, at.emit(Opcode::Add, {slot, logOf(memory).firstLevel(*taped.loop)})});
  return levels;
}

void UndoLogLevels::rollBack(const TapedLoop& taped, Value* top, Value* nextTop) {
  if (std::ranges::none_of(taped.rerun.logged, &Rerun::Memory::changesInLoop)) return;
  Meeting meeting(Builder(taped.mirror.loop()), *taped.loop, false, taped.rerun.keepsBlockTogether);
  Builder at = Builder::atEnd(taped.mirror.loop().region());
  Expr count = Expr(at, top) - Expr(at, nextTop).apply(Opcode::SMax, 0) + 1;
  at.forRange(count.like(0), count, count.like(1), [&](const Builder& inside, Value* i) {
    meeting.hold(inside);
    for (const Level& level : levelsAt(inside, taped, inside.emit(Opcode::Sub, {top, i})))
      logOf(level.memory).rollBack(inside, level.number);
  });
  meeting.hold(at);
}

void UndoLogLevels::noteWrites(const Region& unit, const IterationCopy& run, const Levels& levels,
                               const std::vector<const TapedLoop*>& loops) {
  Levels all = levels;
  for (const TapedLoop* taped : loops)
    for (const Rerun::Memory& memory : taped->rerun.logged)
      if (std::ranges::none_of(all, [&](const Level& level) { return level.memory.object == memory.object; }))
        all.push_back({memory, nullptr});
  for (const Level& first : all) noteWrites(unit, run, first, Cuts(unit, loops, first.memory.object));
}

void UndoLogLevels::noteWrites(const Region& unit, const IterationCopy& run, const Level& first, const Cuts& cuts) {
  std::unordered_set<const Op*> opened;
  for (Op* write : writes_) {
    const analysis::PointsToSet& address = pointsTo_.of(write->operand(0));
    if (!unit.encloses(&write->parent()) || !address.contains(first.memory.object) || !run[write]) continue;
    const Op* cut = cuts.lastBefore(*write);
    if (!cut && !first.number) continue;
    UndoLog& undoLog = logOf(first.memory);
    if (cut && opened.insert(cut).second) {
      undoLog.reserve(*cut, 1);
      Builder at(cuts.mirrorOf(cut));
      Meeting meeting(at, *cut, true, cuts.keepsBlockTogether(cut));
      meeting.hold(at);
      undoLog.rollBack(at, undoLog.firstLevel(*cut));
      meeting.hold(at);
    }
    undoLog.note(*run[write], cut ? undoLog.firstLevel(*cut) : first.number, !address.single());
  }
}

void UndoLogLevels::markReads(const std::vector<Op*>& loads) const {
  for (Op* load : loads) {
    const analysis::PointsToSet& address = pointsTo_.of(load->operand(0));
    for (const analysis::Target& target : address.targets)
      if (auto found = undoLogs_.find(target.object); found != undoLogs_.end())
        found->second.markRead(*load, !address.single());
  }
}

}  // namespace unweave::autodiff::checkpoint
