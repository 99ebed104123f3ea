#include "cpu/plan/SplitAtBarriers.h"

#include <algorithm>

#include "analysis/control/Slice.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// What it may cost to compute a value again, against a store and a load.
constexpr int kRecomputeBudget = 6;

/// Whether a value follows cheaply from those that every phase has. It spends from `budget`.
bool isRecomputable(const Value* value, int& budget) {
  const Op* op = value->op();
  if (!op) return value->isLiteral() || !value->region()->parentOp();
  if (op->has(trait::Allocates) || op->is(Opcode::BarrierCount)) return true;
  budget -= static_cast<int>(std::max<size_t>(op->info().cost, !op->operands().empty()));
  return op->isPure() && budget >= 0 &&
         std::ranges::all_of(op->operands(), [&](const Value* operand) { return isRecomputable(operand, budget); });
}

class Splitter {
 public:
  void splitAt(const Op* op) {
    for (; op; op = op->parentOp()) ends_.insert(op);
  }

  Phases split(const Region& region) {
    Phases phases(1);
    for (const Op& op : region) {
      Phase& phase = phases.back();
      if (!ends_.contains(&op) && !op.is(Opcode::Yield)) {
        phase.ops.push_back(&op);
        continue;
      }
      phase.end = &op;
      keepInputsOf(phase);
      for (const auto& nested : op.regions()) {
        phase.regions.push_back(split(*nested));
        for (const Value* argument : nested->arguments()) kept.insert(argument);
      }
      if (!op.is(Opcode::Yield)) phases.emplace_back();
    }
    return phases;
  }

  std::unordered_set<const Value*> kept;

 private:
  void keepInputsOf(const Phase& phase) {
    std::unordered_set<const Op*> own(phase.ops.begin(), phase.ops.end());
    Values used = phase.end->operands();
    for (const Op* op : phase.ops) std::ranges::copy(analysis::valuesUsedBy(*op), std::back_inserter(used));
    for (const Value* value : used)
      if (!own.contains(value->op())) provide(value);
  }

  void provide(const Value* value) {
    int budget = kRecomputeBudget;
    if (!isRecomputable(value, budget)) {
      kept.insert(value);
    } else if (value->op() && !isBlockBarrier(*value->op())) {
      for (const Value* operand : value->op()->operands()) provide(operand);
    }
  }

  std::unordered_set<const Op*> ends_;
};

}  // namespace

BlockProgram splitAtBarriers(const Function& kernel, const std::vector<const Op*>& alsoSplit) {
  Splitter splitter;
  for (const Op* op : collect(kernel.body(), isBlockBarrier)) splitter.splitAt(op);
  for (const Op* op : alsoSplit) splitter.splitAt(op);
  Phases phases = splitter.split(kernel.body());
  return {std::move(phases), std::move(splitter.kept)};
}

}  // namespace unweave::cpu
