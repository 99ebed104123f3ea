// The phases of a block, each a loop over its gangs. For every region that the block takes, each gang keeps a bit for
// each of its lanes that is in it.
#include <algorithm>

#include "analysis/control/Slice.h"
#include "cpu/emit/Emit.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// Which lanes are in a region.
struct Presence {
  std::optional<Slot> bits;  ///< All are, without it.
  bool isAllOrNone = true;
};

class BlockEmitter {
 public:
  BlockEmitter(LlvmBuilder& code, const LoweredKernel& kernel, bool polls)
      : code_(code), kernel_(kernel), gang_(code, kernel, polls) {}

  FrameNeeds emit() {
    emitPhases(kernel_.program.phases, {}, nullptr);
    auto outcome = [&](Outcome which) { return code_.i32(static_cast<int>(which)); };
    code_.finish(select(gang_.hasMetNan(), outcome(Outcome::MetNan), outcome(Outcome::Done)));
    return gang_.needs;
  }

 private:
  /// `atYield` may be null.
  void emitPhases(const Phases& phases, const Presence& presence, const LlvmBuilder::Body& atYield) {
    for (const Phase& phase : phases) {
      bool isCommon = kernel_.commonWork.controls.contains(phase.end);
      switch (phase.end->opcode()) {
        case Opcode::If: isCommon ? emitCommonIf(phase) : emitIf(phase, presence); break;
        case Opcode::Loop: isCommon ? emitCommonLoop(phase) : emitLoop(phase, presence); break;
        case Opcode::BarrierCount: emitCount(phase, presence); break;
        case Opcode::Yield: emitPhase(phase, presence, atYield); break;
        default: emitPhase(phase, presence, nullptr);
      }
    }
  }

  /// Each gang that is present runs the phase and then `atEnd`. One that is absent is absent from `nested` too.
  void emitPhase(const Phase& phase, const Presence& presence, const LlvmBuilder::Body& atEnd,
                 const std::vector<Presence>& nested = {}) {
    emitCommonWork(phase);
    if (!atEnd && std::ranges::all_of(phase.ops, [&](const Op* op) { return isCommon(*op); })) return;
    auto run = [&] {
      for (const Op* op : phase.ops)
        if (!isCommon(*op)) emitTopLevel(*op);
      for (const Value* operand : phase.end->operands()) provide(operand);
      if (atEnd) atEnd();
    };
    auto stayOut = [&] {
      for (const Presence& inner : nested) code_.store(gang_.address(*inner.bits), code_.i32(0));
    };
    forEachGang([&] {
      if (!presence.bits) return run();
      Term bits = code_.load(Type::I32, gang_.address(*presence.bits));
      auto runUnderMask = [&] {
        gang_.enter(gang_.block(), gang_.index());
        if (!presence.isAllOrNone) gang_.mask = gang_.maskFromBits(bits);
        code_.ifElse(isNonZero(bits), run, stayOut, Odds::Likely);
      };
      if (presence.isAllOrNone || !gainFromFullMask(phase.ops, *kernel_.patterns)) return runUnderMask();
      code_.ifElse(
          equal(bits, code_.i32((int64_t{1} << gang_.lanes) - 1)) & gang_.ownsSums(phase.ops),
          [&] { gang_.withAllLanes(run); }, [&] { gang_.asRemainder(runUnderMask); }, Odds::Likely);
    });
  }

  bool isCommon(const Op& op) const { return kernel_.commonWork.ops.contains(&op); }

  void emitCommonWork(const Phase& phase) {
    for (const Op* op : phase.ops) {
      if (!isCommon(*op)) continue;
      gang_.enter(code_.i32(0), code_.i32(0));
      for (const Value* value : analysis::valuesUsedBy(*op)) provide(value);
      emitOp(gang_, *op);
      for (const Value* result : op->results()) gang_.defineForBlock(result, gang_.held(result));
    }
  }

  void forEachGang(const LlvmBuilder::Body& body) {
    bool isAlone = kernel_.mostBlocksTogether == 1;
    unsigned row = (*kernel_.function->blockShape)[0];
    unsigned gangsInRow = isAlone || row % kernel_.lanes != 0 ? kernel_.gangs() : row / kernel_.lanes;
    Term blocks = isAlone ? code_.i32(1) : gang_.frameField(Type::I32, offsetof(Frame, blocks));
    countTo(code_.i32(kernel_.gangs() / gangsInRow), [&](Term rowNumber) {
      countTo(blocks, [&](Term block) {
        countTo(code_.i32(gangsInRow), [&](Term place) {
          gang_.enter(block, rowNumber * gangsInRow + place);
          body();
        });
      });
    });
  }

  void emitTopLevel(const Op& op) {
    for (const Value* value : analysis::valuesUsedBy(op)) provide(value);
    emitOp(gang_, op);
    for (const Value* result : op.results())
      if (isKept(result)) code_.store(placeOf(result), gang_.held(result));
  }

  void emitCount(const Phase& phase, const Presence& presence) {
    Variable count(code_.i32(0));
    emitPhase(phase, presence,
              [&] { count.set(count.get() + apply(Opcode::PopCount, {lanesWhere(gang_[phase.end->operand(0)])})); });
    gang_.defineForBlock(phase.end->result(), count.get());
  }

  void emitIf(const Phase& phase, const Presence& presence) {
    const Op& op = *phase.end;
    std::vector sides = {presenceIn(op, presence), presenceIn(op, presence)};
    std::array entered = {Variable(code_.i32(0)), Variable(code_.i32(0))};
    auto decide = [&] {
      admit(sides[0], gang_[op.operand(0)], entered[0]);
      admit(sides[1], ~gang_[op.operand(0)], entered[1]);
    };
    emitPhase(phase, presence, decide, sides);
    for (size_t side : {0, 1}) {
      LlvmBuilder::Body yield = [&] {
        for (const Value* result : op.results())
          assign(result, op.region(side).yield().operand(result->index()), !kernel_.patterns->staysTogether(op));
      };
      code_.ifThen(isNonZero(entered[side].get()),
                   [&] { emitPhases(phase.regions[side], sides[side], op.numResults() != 0 ? yield : nullptr); });
    }
  }

  void emitLoop(const Phase& phase, const Presence& presence) {
    const Op& op = *phase.end;
    Presence inside = presenceIn(op, presence);
    Variable entered(code_.i32(0));
    // The loop and its yield have the same operands.
    auto carry = [&](const Op& from) {
      for (size_t i = 0; i < op.numResults(); ++i) {
        assign(op.region().argument(i), from.operand(i + 1), false);
        assign(op.result(i), from.operand(i + 1), &from != &op && !kernel_.patterns->staysTogether(op));
      }
      admit(inside, gang_[from.operand(0)], entered);
    };
    auto iteration = [&] {
      entered.set(code_.i32(0));
      emitPhases(phase.regions[0], inside, [&] { carry(op.region().yield()); });
      return isNonZero(entered.get());
    };
    emitPhase(phase, presence, [&] { carry(op); }, {inside});
    code_.ifThen(isNonZero(entered.get()), [&] { gang_.repeat(op, iteration); });
  }

  void emitCommonIf(const Phase& phase) {
    const Op& op = *phase.end;
    emitPhase(phase, {}, nullptr);
    auto take = [&](size_t side) {
      LlvmBuilder::Body yield = [&] {
        for (const Value* result : op.results())
          assign(result, op.region(side).yield().operand(result->index()), false);
      };
      emitPhases(phase.regions[side], {}, op.numResults() != 0 ? yield : nullptr);
    };
    code_.ifElse(gang_.held(op.operand(0)), [&] { take(0); }, [&] { take(1); });
  }

  void emitCommonLoop(const Phase& phase) {
    const Op& op = *phase.end;
    const Region& body = op.region();
    std::vector<size_t> own;
    std::vector<std::pair<size_t, Variable>> counters;
    for (size_t i = 0; i < op.numResults(); ++i) {
      if (!kernel_.commonWork.carried.contains(op.result(i))) {
        own.push_back(i);
      } else {
        counters.emplace_back(i, Variable(gang_.zeroFor(body.argument(i))));
      }
    }
    auto carryOwn = [&](const Op& from) -> LlvmBuilder::Body {
      if (own.empty()) return nullptr;
      return [&] {
        for (size_t i : own)
          for (const Value* target : {body.argument(i), op.result(i)}) assign(target, from.operand(i + 1), false);
      };
    };
    auto carryCounters = [&](const Op& from) {
      for (const auto& [i, counter] : counters) counter.set(gang_.heldAs(body.argument(i), from.operand(i + 1)));
      return gang_.held(from.operand(0));
    };
    auto iteration = [&] {
      for (const auto& [i, counter] : counters) gang_.defineForBlock(body.argument(i), counter.get());
      emitPhases(phase.regions[0], {}, carryOwn(body.yield()));
      return carryCounters(body.yield());
    };
    emitPhase(phase, {}, carryOwn(op));
    code_.ifThen(carryCounters(op), [&] { gang_.repeat(op, iteration); });
    for (const auto& [i, counter] : counters) gang_.defineForBlock(op.result(i), counter.get());
  }

  Presence presenceIn(const Op& control, const Presence& outer) {
    return {gang_.reserve(sizeof(uint32_t)), outer.isAllOrNone && kernel_.patterns->staysTogether(control)};
  }

  Term lanesWhere(Term condition) {
    return condition.isVector() ? (gang_.mask & condition).toBits()
                                : select(condition, gang_.mask.toBits(), code_.i32(0));
  }

  void admit(const Presence& region, Term condition, const Variable& entered) {
    Term bits = lanesWhere(condition);
    code_.store(gang_.address(*region.bits), bits);
    entered.set(entered.get() | bits);
  }

  bool isKept(const Value* value) const { return kernel_.program.kept.contains(value); }

  Term placeOf(const Value* value) {
    if (!slots_.contains(value)) slots_[value] = gang_.reserve(gang_.zeroFor(value).bytes());
    return gang_.address(slots_[value]);
  }

  Term fetch(const Value* value) { return code_.load(value->type(), placeOf(value), gang_.zeroFor(value).lanes); }

  void assign(const Value* target, const Value* source, bool onlyActiveLanes) {
    if (!isKept(target) || source->isUndefined()) return;
    Term term = gang_.heldAs(target, source);
    code_.store(placeOf(target), onlyActiveLanes && term.isVector() ? select(gang_.mask, term, fetch(target)) : term);
  }

  /// Brings a value from an earlier phase into this one.
  void provide(const Value* value) {
    if (gang_.isDefined(value)) return;
    if (isKept(value)) return gang_.define(value, fetch(value));
    for (const Value* operand : value->op()->operands()) provide(operand);
    gang_.define(value, emitValue(gang_, *value->op()));
  }

  LlvmBuilder& code_;
  const LoweredKernel& kernel_;
  Gang gang_;
  std::unordered_map<const Value*, Slot> slots_;
};

}  // namespace

FrameNeeds emitBlock(LlvmBuilder& code, const LoweredKernel& kernel, bool polls) {
  return BlockEmitter(code, kernel, polls).emit();
}

}  // namespace unweave::cpu
