// A value that the sweep needs is either kept or recomputed, and recomputing it needs its operands in turn. The
// cheapest choice is a minimum cut, in a graph with two nodes for each value:
//
//   source -> available(v)                    if the sweep uses v
//   available(v) -> recomputed(v)             cut at the cost of keeping v
//   recomputed(v) -> sink                     cut at the cost of computing v, if that is possible at all
//   recomputed(v) -> available(each operand)
//
// One cut covers the body of a loop and the branches in it. What it needs from further out is left for the next loop
// out. A loop that can do without a tape gets none, whatever that costs, because its replay can then often go too.
#include "autodiff/kernel/Tapes.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/control/Slice.h"
#include "autodiff/kernel/MinCut.h"
#include "rewrite/build/Export.h"
#include "rewrite/build/Iterations.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

// In the units of Ops.def. Indices and addresses are dear to keep, since a tape hides that they are consecutive.
constexpr int64_t kKeepUniform = 3, kKeepFloat = 4, kKeepIndex = 12, kKeepAddress = 40;
constexpr int64_t kVaryingLoad = 5;
/// A tape in a nested loop is long, and leaves the cache.
constexpr int64_t kNestedTapeFactor = 3;
constexpr int64_t kGuessedTripCount = 16;

}  // namespace

class Tapes::Supply {
 public:
  Supply(const Tapes& tapes, const Region& unit, Value* iteration)
      : tapes_(tapes), unit_(unit), iteration_(iteration), supplied_(unit.function()) {}

  /// Supplies the values of the unit and of its branches to the operations in `sweep`.
  Cloner run(const Region& sweep) {
    std::vector<std::pair<Op*, size_t>> uses;
    Values wanted;
    walk(sweep, [&](Op& user) {
      for (size_t i = 0; i < user.operands().size(); ++i) {
        if (!isOutOfReach(user.operand(i), user)) continue;
        uses.emplace_back(&user, i);
        wanted.push_back(user.operand(i));
      }
    });
    choose(wanted);

    Builder start = Builder::atStart(sweep);
    Values kept;
    listKept(unit_, kept);
    keep(kept, start);
    recompute(unit_, start);
    for (auto [user, i] : uses) user->setOperand(i, supplied_[user->operand(i)]);
    return supplied_;
  }

 private:
  bool isOutOfReach(const Value* value, const Op& user) const {
    return unit_.defines(value) && !value->region()->encloses(&user.parent());
  }

  bool belongsToUnit(const Value* value) const {
    return unit_.defines(value) && (iteration_ || value->region() != &unit_);
  }

  std::optional<int64_t> costToCompute(const Op& op) const {
    if (op.is(Opcode::Load)) {
      if (!tapes_.replay_.isRepeatable(op, unit_)) return std::nullopt;
      return isUniform(op.result()) ? 1 : kVaryingLoad;
    }
    if (op.is(Opcode::Yield)) return 0;
    if (op.has(trait::AnyEffect)) return std::nullopt;
    int64_t cost = op.info().cost;
    for (const auto& region : op.regions()) {
      for (const Op& nested : *region) {
        auto part = costToCompute(nested);
        if (!part) return std::nullopt;
        cost += *part;
      }
    }
    constexpr int64_t kDearest = 1 << 20;
    return std::min(op.is(Opcode::Loop) ? cost * kGuessedTripCount : cost, kDearest);
  }

  /// What was made since uniformity was computed, such as a partial, is taken to vary.
  bool isUniform(const Value* value) const { return tapes_.uniform_.contains(value); }

  int64_t costToKeep(const Value* value) const {
    Type type = value->type();
    int64_t cost = type == Type::Ptr ? kKeepAddress : isFloat(type) || type == Type::Bool ? kKeepFloat : kKeepIndex;
    if (type != Type::Ptr && isUniform(value)) cost = kKeepUniform;
    return iteration_ && analysis::loopDepth(*unit_.parentOp()) > 0 ? cost * kNestedTapeFactor : cost;
  }

  /// Nothing if it cannot be recomputed.
  std::optional<int64_t> costToCompute(const Value* value) const {
    if (value->op()) return costToCompute(*value->op());
    return analysis::inductionOf(value) ? std::optional<int64_t>(0) : std::nullopt;
  }

  void choose(const Values& wanted) {
    MinCut graph;
    std::unordered_map<const Value*, unsigned> available;
    std::unordered_map<const void*, unsigned> recipes;
    Values pending;
    auto nodeOf = [&](Value* value) {
      auto [entry, isNew] = available.try_emplace(value);
      if (isNew) {
        entry->second = graph.addNode();
        pending.push_back(value);
      }
      return entry->second;
    };
    for (Value* value : wanted)
      if (!available.contains(value)) graph.addEdge(MinCut::kSource, nodeOf(value), MinCut::kUncuttable);

    bool needsTape = false;
    while (!pending.empty()) {
      Value* value = pending.back();
      pending.pop_back();
      auto [recipe, isNew] = recipes.try_emplace(recipeKey(value));
      if (isNew) recipe->second = graph.addNode();
      graph.addEdge(available[value], recipe->second, costToKeep(value));
      if (!isNew) continue;
      std::optional<int64_t> cost = costToCompute(value);
      needsTape |= !cost;
      graph.addEdge(recipe->second, MinCut::kSink, cost.value_or(MinCut::kUncuttable));
      for (Value* input : cost && value->op() ? analysis::valuesUsedBy(*value->op()) : Values{})
        if (belongsToUnit(input)) graph.addEdge(recipe->second, nodeOf(input), MinCut::kUncuttable);
    }

    bool recomputesAll = iteration_ && !needsTape;
    graph.solve();
    // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): it only fills sets
    for (const auto& [value, node] : available) {
      if (!recomputesAll && !graph.isOnSourceSide(node)) continue;
      (recomputesAll || graph.isOnSourceSide(recipes[recipeKey(value)]) ? recomputed_ : kept_).insert(value);
    }
  }

  /// The results of one operation are recomputed together.
  static const void* recipeKey(const Value* value) {
    return value->op() ? static_cast<const void*>(value->op()) : value;
  }

  void listKept(const Region& region, Values& kept) const {
    auto isKept = [&](const Value* value) { return kept_.contains(value); };
    std::ranges::copy_if(region.arguments(), std::back_inserter(kept), isKept);
    for (const Op& op : region) {
      std::ranges::copy_if(op.results(), std::back_inserter(kept), isKept);
      for (size_t side = 0; side < 2 && op.is(Opcode::If); ++side) listKept(op.region(side), kept);
    }
  }

  void keep(const Values& kept, const Builder& start) {
    Values outside;
    for (Value* value : kept) outside.push_back(rewrite::visibleIn(unit_, value));
    if (iteration_ && !kept.empty()) {
      Location loop = unit_.parentOp()->location;
      Value* tape = Builder::atStart(tapes_.kernel_).at(loop).emit(Opcode::Tape, {});
      Op& push = Builder::atEnd(unit_).at(loop).create(Opcode::Push, {tape});
      Op& pop = start.at(loop).create(Opcode::Pop, {tape});
      for (Value*& value : outside) {
        push.addOperand(value);
        Value* popped = pop.addResult(value->type());
        popped->name = value->name;
        value = popped;
      }
    }
    for (size_t i = 0; i < kept.size(); ++i) supplied_.map(kept[i], outside[i]);
  }

  void recompute(const Region& region, const Builder& at) {
    auto isRecomputed = [&](const Value* value) { return recomputed_.contains(value); };
    for (Value* argument : region.arguments()) {
      if (!isRecomputed(argument)) continue;
      analysis::Induction induction = *analysis::inductionOf(argument);
      Value* value = rewrite::valueInIteration(at, induction, induction.carried.initial(), induction.step, iteration_);
      value->name = argument->name;
      supplied_.map(argument, value);
    }
    for (const Op* op : region.ops()) {
      if (std::ranges::any_of(op->results(), isRecomputed)) {
        // Apart from `supplied_`, which may hold other stand-ins for the values inside a branch.
        Cloner cloner(op->function());
        for (Value* input : analysis::valuesUsedBy(*op)) cloner.map(input, supplied_[input]);
        Op& copy = cloner.clone(*op, at);
        copy.attributes.flags |= flag::Recomputed;
        for (Value* result : op->results()) supplied_.map(result, copy.result(result->index()));
      }
      for (size_t side = 0; side < 2 && op->is(Opcode::If); ++side)
        if (auto mirror = tapes_.mirrors_.find(&op->region(side)); mirror != tapes_.mirrors_.end())
          recompute(op->region(side), Builder::atStart(*mirror->second));
    }
  }

  const Tapes& tapes_;
  const Region& unit_;
  Value* iteration_;  ///< Null if the unit is the kernel, whose top level is in reach anyway.
  std::unordered_set<const Value*> kept_, recomputed_;
  Cloner supplied_;
};

Tapes::Tapes(const Region& kernel, const Replay& replay, const analysis::Uniformity& uniformity)
    : kernel_(kernel), replay_(replay) {
  auto note = [&](const Values& values) {
    for (const Value* value : values)
      if (uniformity.isUniform(value)) uniform_.insert(value);
  };
  walk(kernel, [&](const Op& op) {
    note(op.results());
    if (op.is(Opcode::Loop)) note(op.region().arguments());
  });
}

Cloner Tapes::supplyLoop(Op& loop, Value* iteration) {
  return Supply(*this, loop.region(), iteration).run(*mirrors_.at(&loop.region()));
}

void Tapes::supplyBranches() { Supply(*this, kernel_, nullptr).run(kernel_); }

}  // namespace unweave::autodiff
