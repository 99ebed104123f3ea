// Branches and loops within one gang. Those that its lanes take together stay as they are. Otherwise each region runs
// under a mask, and is skipped when that is empty. Some first try a version in which all the lanes go the usual way.
#include "cpu/emit/Emit.h"

namespace unweave::cpu {

using namespace ir;

namespace {

void emitRegion(Gang& gang, const Region& region) {
  for (const Op* op : region.ops()) emitOp(gang, *op);
}

bool hasFullVersion(const Gang& gang, const Op& control) {
  return !gang.isRemainder() && gang.kernel.fullGangs.contains(&control);
}

void emitAtEdge(const Gang& wide) {
  Gang narrow(wide.code, *wide.kernel.atEdge, wide.polls, &wide);
  unsigned parts = wide.lanes / narrow.lanes;
  countTo(wide.code.i32(parts), [&](Term part) {
    narrow.enter(wide.block(), wide.index() * parts + part);
    emitRegion(narrow, narrow.kernel.function->body());
  });
}

/// So many lanes take less time one by one, as scalars, than together under a mask.
constexpr unsigned kFewLanes = 2;

/// Runs a region of the guard for each active lane in turn.
void emitLaneByLane(const Gang& gang, size_t side) {
  Gang single(gang.code, *gang.kernel.atEdge, gang.polls, &gang);
  std::vector<Op*> ops = single.kernel.function->body().ops();
  gang.forEachLane([&](Term lane) {
    single.enter(gang.block(), gang.firstThread() + lane);
    for (const Op* op : ops) op == ops.back() ? emitRegion(single, op->region(side)) : emitOp(single, *op);
  });
}

/// The few threads at the border of a stencil often have as much to do as a gang of the others.
void emitSplitGuard(Gang& gang, const Op& guard) {
  if (gang.kernel.atEdge->lanes > 1) return emitAtEdge(gang);
  Term outer = gang.mask, condition = gang[guard.operand(0)];
  size_t usual = usualSide(guard);
  for (size_t side : {1 - usual, usual}) {
    gang.mask = side == 0 ? condition : ~condition;
    Term count = apply(Opcode::PopCount, {gang.mask.toBits()});
    auto together = [&] { gang.asRemainder([&] { emitRegion(gang, guard.region(side)); }); };
    auto anyhow = [&] { gang.code.ifElse(count > kFewLanes, together, [&] { emitLaneByLane(gang, side); }); };
    gang.code.ifThen(count > 0, [&] { side == usual ? together() : anyhow(); });
  }
  gang.mask = outer;
}

/// An empty region needs no mask if it goes first.
const Region& firstUnderMasks(const Op& branch) { return branch.region(branch.region(1).isEmpty()); }

void emitIf(Gang& gang, const Op& op) {
  LlvmBuilder& code = gang.code;
  std::vector<Variable> results;
  for (const Value* result : op.results()) results.emplace_back(gang.zeroFor(result));
  // Lanes outside the mask keep what `earlier` yielded, if there was such a region.
  auto run = [&](const Region& region, const Region* earlier) {
    emitRegion(gang, region);
    for (size_t i = 0; i < results.size(); ++i) {
      if (region.yield().operand(i)->isUndefined()) continue;
      Term value = gang.heldAs(op.result(i), region.yield().operand(i));
      bool blends = earlier && value.isVector() && !earlier->yield().operand(i)->isUndefined();
      results[i].set(blends ? select(gang.mask, value, results[i].get()) : value);
    }
  };

  Term condition = gang[op.operand(0)], outer = gang.mask;
  auto underMasks = [&] {
    const Region* earlier = nullptr;
    bool isElseFirst = &firstUnderMasks(op) == &op.region(1);
    for (bool isElse : {isElseFirst, !isElseFirst}) {
      const Region& region = op.region(isElse);
      Odds odds = isRareBranch(op) && !isElse ? Odds::Unlikely : Odds::Even;
      gang.mask = outer & (isElse ? ~condition : condition);
      code.ifThen(
          region.isEmpty() ? code.constant(Type::Bool, true) : any(gang.mask), [&] { run(region, earlier); }, odds);
      earlier = &region;
    }
    gang.mask = outer;
  };
  if (gang.kernel.patterns->staysTogether(op)) {
    code.ifElse(condition, [&] { run(op.region(0), nullptr); }, [&] { run(op.region(1), nullptr); });
  } else if (hasFullVersion(gang, op)) {
    size_t side = usualSide(op);
    const Region &usual = op.region(side), &other = op.region(1 - side);
    auto split = [&] { &op == gang.kernel.guard ? emitSplitGuard(gang, op) : gang.asRemainder(underMasks); };
    // In the steps of a tree, most gangs have no lane at work.
    auto splitOrSkip = [&] {
      if (!other.isEmpty()) return split();
      code.ifElse(holdsInEveryLane(gang, op.operand(0), side != 0), [&] { run(other, nullptr); }, split);
    };
    // Each row of a stencil has two borders, which are too many to leave the code for them without registers.
    Odds odds = &op == gang.kernel.guard && !other.isEmpty() ? Odds::Even : Odds::Likely;
    std::vector<Op*> ops = usual.ops();
    code.ifElse(
        gang.isFull() & gang.ownsSums({ops.begin(), ops.end()}) & holdsInEveryLane(gang, op.operand(0), side == 0),
        [&] { gang.withAllLanes([&] { run(usual, nullptr); }); }, splitOrSkip, odds);
  } else {
    underMasks();
  }
  for (size_t i = 0; i < results.size(); ++i) gang.define(op.result(i), results[i].get());
}

/// Whether `value` is `old` in all the inactive lanes. A branch under masks gives them what its empty region yields.
bool keepsInactiveLanes(const Gang& gang, const Value* value, const Value* old) {
  const Op* branch = value->definedBy(Opcode::If);
  if (!branch || gang.kernel.patterns->staysTogether(*branch) || gang.pattern(value).isLinear()) return value == old;
  const Region& first = firstUnderMasks(*branch);
  return first.isEmpty() && keepsInactiveLanes(gang, first.yield().operand(value->index()), old);
}

/// A carried value. Lanes that have left a loop must keep their last value, but a linear argument goes on without them.
class CarriedVariable {
 public:
  CarriedVariable(Gang& gang, const Op& loop, size_t index)
      : gang_(gang),
        argument_(loop.region().argument(index)),
        result_(loop.result(index)),
        next_(loop.region().yield().operand(index + 1)),
        keepsLast_(!gang.kernel.patterns->staysTogether(loop) && !result_->isUnused() &&
                   (gang.pattern(argument_).isLinear() || !keepsInactiveLanes(gang, next_, argument_))),
        current_(gang.heldAs(argument_, loop.operand(index + 1))),
        last_(keepsLast_ && gang.pattern(argument_).isLinear() ? Variable(gang.vector(loop.operand(index + 1)))
                                                               : current_) {}

  void enter() const { gang_.define(argument_, current_.get()); }
  void advance() const {
    Term last = keepsLast_ ? select(gang_.mask, gang_.vector(next_), last_.get()) : Term{};
    current_.set(gang_.heldAs(argument_, next_));
    if (last) last_.set(last);
  }
  void leave() const { gang_.define(result_, last_.get()); }

 private:
  Gang& gang_;
  const Value *argument_, *result_, *next_;
  bool keepsLast_;
  Variable current_, last_;
};

void emitLoop(Gang& gang, const Op& op) {
  std::vector<CarriedVariable> carried;
  carried.reserve(op.numResults());
  for (size_t i = 0; i < op.numResults(); ++i) carried.emplace_back(gang, op, i);
  LlvmBuilder& code = gang.code;
  Term outer = gang.mask;
  const Value *enters = op.operand(0), *repeats = op.region().yield().operand(0);
  auto iterate = [&] {
    for (const CarriedVariable& variable : carried) variable.enter();
    emitRegion(gang, op.region());
    for (const CarriedVariable& variable : carried) variable.advance();
    return gang[repeats];
  };
  if (gang.kernel.patterns->staysTogether(op)) {
    code.ifThen(gang[enters], [&] { gang.repeat(op, iterate); });
  } else {
    Variable mask(outer & gang[enters]);
    auto iterateWithAll = [&] {
      mask.set(iterate());
      return holdsInEveryLane(gang, repeats, true);
    };
    auto iterateUnderMask = [&] {
      gang.mask = mask.get();
      mask.set(iterate() & gang.mask);
      return any(mask.get());
    };
    auto finish = [&] { gang.repeat(op, iterateUnderMask); };
    if (hasFullVersion(gang, op)) {
      code.ifThen(
          gang.isFull() & gang.ownsSums({&op}) & holdsInEveryLane(gang, enters, true),
          [&] { gang.withAllLanes([&] { gang.repeat(op, iterateWithAll); }); }, Odds::Likely);
      code.ifThen(any(mask.get()), [&] { gang.asRemainder(finish); }, Odds::Unlikely);
    } else {
      code.ifThen(any(mask.get()), finish);
    }
    gang.mask = outer;
  }
  for (const CarriedVariable& variable : carried) variable.leave();
}

void emitPrint(Gang& gang, const Op& op) {
  LlvmBuilder& code = gang.code;
  std::vector<LaneArray> columns;
  for (const Value* operand : op.operands()) {
    Term term = gang[operand];
    if (isFloat(term.type)) term = term.cast(Opcode::Bitcast, term.type == Type::F32 ? Type::I32 : Type::I64);
    columns.push_back(gang.spill(term.resize(Type::I64, false)));
  }
  Term arguments = code.stackMemory(columns.size() * sizeof(uint64_t));
  gang.forEachLane([&](Term lane) {
    for (size_t i = 0; i < columns.size(); ++i) code.store(arguments + i * sizeof(uint64_t), columns[i][lane]);
    code.call(gang.frameField(Type::Ptr, offsetof(Frame, print)), {code.argument(), gang.numberOf(op), arguments});
  });
}

void emitLocal(Gang& gang, const Op& op) {
  gang.define(op.result(), emitValue(gang, op));
  if (op.hasFlag(flag::Zeroed)) gang.code.zeroMemory(gang.held(op.result()), paddedSize(op) * gang.lanes);
}

/// Returns the result, unless there is none or it has been defined.
Term dispatch(Gang& gang, const Op& op) {
  if (op.info().shape == Shape::Shuffle) return emitShuffle(gang, op);
  switch (op.opcode()) {
    case Opcode::Ballot:
    case Opcode::ActiveMask:
    case Opcode::InStepMax: return emitVote(gang, op);
    case Opcode::If: testsForNan(op) ? gang.noteNan(gang[op.operand(0)]) : emitIf(gang, op); break;
    case Opcode::Loop: emitLoop(gang, op); break;
    case Opcode::Local: emitLocal(gang, op); break;
    case Opcode::Tape: emitEmptyTape(gang, op); break;
    case Opcode::Push: emitPush(gang, op); break;
    case Opcode::Pop: emitPop(gang, op); break;
    case Opcode::Print: emitPrint(gang, op); break;
    case Opcode::Fail: gang.fail(op); break;
    case Opcode::Fence: gang.code.fence(); break;
    case Opcode::WarpBarrier:
    case Opcode::Exit: break;
    default: return emitValue(gang, op);
  }
  return {};
}

}  // namespace

void emitOp(Gang& gang, const Op& op) {
  gang.releaseScratch();
  if (op.isAccess()) return emitAccess(gang, op);
  const auto& prefetches = gang.kernel.prefetches.prefetches;
  if (prefetches.contains(&op)) return emitPrefetch(gang, op, prefetches.at(&op));
  if (Term result = dispatch(gang, op)) gang.define(op.result(), result);
}

}  // namespace unweave::cpu
