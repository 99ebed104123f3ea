// A backward kernel either computes a value of the replay or loads it. As in kernel/Tapes.cpp, the cheapest choice is a
// minimum cut. Here a whole loop is one operation, and the graph also follows memory:
//
//   source -> run(op)                    if it writes to a buffer, or orders accesses that are run
//   run(op) -> sink                      cut at the cost of running it
//   run(op) -> available(each operand)   and the branch around it, and the earlier writes to what it reads
//   available(v) -> run(its operation)   cut at the cost of saving v, if that is possible at all
#include "autodiff/residuals/Cut.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "analysis/control/Slice.h"
#include "analysis/control/TripCount.h"
#include "autodiff/kernel/MinCut.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

constexpr unsigned kGuessedTripCount = 16, kLongestCounted = 64;
constexpr int64_t kDearest = 1 << 20;

int64_t costOf(const Op& op) {
  int64_t cost = op.info().cost;
  for (const auto& region : op.regions())
    for (const Op& nested : *region) cost += costOf(nested);
  if (op.is(Opcode::Loop)) cost *= analysis::constantTripCount(op, kLongestCounted).value_or(kGuessedTripCount);
  return std::min(cost, kDearest);
}

using Objects = std::set<const Value*>;

bool meet(const Objects& a, const Objects& b) {
  return std::ranges::any_of(a, [&](const Value* object) { return b.contains(object); });
}

/// The memory that other threads may touch too. All shared arrays count as one, null, so that the barriers stay by
/// which mergeSharedMemory overlaps them.
struct Traffic {
  Objects read, written;

  void add(const Traffic& other) {
    read.insert(other.read.begin(), other.read.end());
    written.insert(other.written.begin(), other.written.end());
  }
  bool conflictsWith(const Traffic& other) const {
    return meet(written, other.written) || meet(written, other.read) || meet(read, other.written);
  }
};

/// An operation outside every loop. What a loop holds is part of it, but not what a branch does.
struct Step {
  Op* op;
  unsigned node;
  Values reads, writes;  ///< Objects and tapes.
  Traffic traffic;
  bool isRoot = false, isBarrier = false;
  size_t end = 0;  ///< Of the steps in its branches.
};

class Cutter {
 public:
  Cutter(const Op& launch, const analysis::PointsTo& pointsTo, const SavingCosts& costs)
      : kernel_(launch.region()), pointsTo_(pointsTo), costs_(costs) {}

  Cut run() {
    addSteps(kernel_, std::nullopt);
    if (isOpaque_) return {};
    graph_.solve();
    while (keepBarriers()) {
    }
    Cut cut;
    for (size_t i = 0; i < steps_.size(); i = isRun(steps_[i]) ? i + 1 : steps_[i].end)
      if (!isRun(steps_[i])) cut.spared.push_back(steps_[i].op);
    for (const auto& [value, recipe] : savable_)
      if (graph_.isOnSourceSide(available_.at(value)) && !graph_.isOnSourceSide(recipe)) cut.saved.push_back(value);
    return cut;
  }

 private:
  bool isRun(const Step& step) const { return graph_.isOnSourceSide(step.node); }
  void require(unsigned from, unsigned to) { graph_.addEdge(from, to, MinCut::kUncuttable); }
  void require(unsigned from, const Value* value) {
    if (kernel_.defines(value)) require(from, available_.at(value));
  }

  void addSteps(const Region& region, std::optional<unsigned> branch) {
    for (Op* op : region.ops()) {
      size_t index = steps_.size();
      unsigned node = steps_.emplace_back(Step{op, graph_.addNode()}).node;
      if (branch) require(node, *branch);
      if (op->is(Opcode::If)) {
        require(node, op->operand(0));
        for (const auto& arm : op->regions()) addSteps(*arm, node);
      } else {
        addWork(steps_[index]);
      }
      steps_[index].end = steps_.size();
      for (Value* result : op->results()) addResult(result, node, branch);
    }
  }

  void addWork(Step& step) {
    const Op& op = *step.op;
    graph_.addEdge(step.node, MinCut::kSink, costOf(op));
    for (const Value* input : analysis::valuesUsedBy(op)) require(step.node, input);
    noteEffects(op, step);
    if (op.is(Opcode::Loop)) walk(op.region(), [&](const Op& nested) { noteEffects(nested, step); });
    if (step.isRoot) require(MinCut::kSource, step.node);
    for (const Value* object : step.reads)
      if (auto written = contents_.find(object); written != contents_.end()) require(step.node, written->second);
    for (const Value* object : step.writes) {
      unsigned after = graph_.addNode();
      require(after, step.node);
      if (auto before = contents_.find(object); before != contents_.end()) require(after, before->second);
      contents_[object] = after;
    }
  }

  void noteEffects(const Op& op, Step& step) {
    auto addOnce = [](Values& list, Value* object) {
      if (std::ranges::count(list, object) == 0) list.push_back(object);
    };
    if (op.is(Opcode::Push) || op.is(Opcode::Pop))
      return addOnce(op.is(Opcode::Push) ? step.writes : step.reads, op.operand(0));
    step.isRoot |= op.has(trait::Acts | trait::Allocates) || op.is(Opcode::Fence);
    step.isBarrier |= op.has(trait::Orders) && op.has(trait::Convergent);
    // Barriers put messages in order too.
    if (op.has(trait::Acts)) step.traffic.written.insert(nullptr);
    for (const MemoryEffect& effect : memoryEffectsOf(op)) {
      const analysis::PointsToSet& address = pointsTo_.of(effect.pointer);
      isOpaque_ |= address.isUnknown;
      step.isRoot |= effect.writes && address.targets.empty();
      for (const analysis::Target& target : address.targets) {
        bool isGlobal = analysis::isGlobal(target.object);
        step.isRoot |= isGlobal && (effect.writes || op.hasFlag(flag::Volatile));
        if (effect.reads) addOnce(step.reads, target.object);
        if (effect.writes) addOnce(step.writes, target.object);
        if (!analysis::isLocal(target.object))
          (effect.writes ? step.traffic.written : step.traffic.read).insert(isGlobal ? target.object : nullptr);
      }
    }
  }

  /// A saved value is loaded where it was computed, so the branches around it stay.
  void addResult(Value* result, unsigned run, std::optional<unsigned> branch) {
    unsigned available = available_[result] = graph_.addNode(), recipe = run;
    if (branch) require(available, *branch);
    if (result->op()->is(Opcode::If)) {
      recipe = graph_.addNode();
      require(recipe, run);
      for (const auto& arm : result->op()->regions()) require(recipe, arm->yield().operand(result->index()));
    }
    auto cost = costs_.find(result);
    graph_.addEdge(available, recipe, cost == costs_.end() ? MinCut::kUncuttable : cost->second);
    if (cost != costs_.end()) savable_.emplace_back(result, recipe);
  }

  /// Keeps each barrier that is the first between two accesses that conflict. Returns whether it kept any.
  bool keepBarriers() {
    bool changed = false;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (!steps_[i].isBarrier || isRun(steps_[i]) || !separatesConflict(i)) continue;
      require(MinCut::kSource, steps_[i].node);
      graph_.solve();
      changed = true;
    }
    return changed;
  }

  bool separatesConflict(size_t barrier) const {
    Traffic before, after;
    for (const Step& step : steps_ | std::views::take(barrier) | std::views::reverse) {
      if (!isRun(step)) continue;
      if (step.op->is(Opcode::Barrier) && step.op->parent().encloses(&steps_[barrier].op->parent())) break;
      before.add(step.traffic);
    }
    for (const Step& step : steps_ | std::views::drop(barrier))
      if (isRun(step)) after.add(step.traffic);
    return before.conflictsWith(after);
  }

  const Region& kernel_;
  const analysis::PointsTo& pointsTo_;
  const SavingCosts& costs_;
  MinCut graph_;
  std::vector<Step> steps_;
  std::unordered_map<const Value*, unsigned> available_;
  std::unordered_map<const Value*, unsigned> contents_;  ///< By object: a node that needs every write so far.
  std::vector<std::pair<Value*, unsigned>> savable_;     ///< With the node that computes it.
  bool isOpaque_ = false;
};

}  // namespace

Cut cutKernel(const Op& launch, const analysis::PointsTo& pointsTo, const SavingCosts& costs) {
  return Cutter(launch, pointsTo, costs).run();
}

void removeUnneededWork(Function& host, const std::function<bool(const Op&)>& isChosen) {
  std::vector<Op*> launches = collect(host.body(), [&](const Op& op) { return op.is(Opcode::Launch) && isChosen(op); });
  for (Op* surrogate : collect(host.body(), Opcode::Surrogate)) surrogate->setOperand(1, surrogate->operand(0));
  rewrite::removeDeadCode(host);
  analysis::PointsTo pointsTo(host);
  for (const Op* launch : launches) {
    for (Op* op : cutKernel(*launch, pointsTo, {}).spared) {
      for (Value* result : op->results()) result->replaceUsesWith(host.undefined(result->type()));
      op->erase();
    }
  }
  rewrite::removeDeadCode(host);
}

}  // namespace unweave::autodiff
