// People write one reduction in a dozen ways, so none is matched by its syntax. The kernel is run symbolically for
// every thread of a block (Tracer), and each value that comes from other threads is compared with what a reduction or a
// scan would give (Search). Where they agree, the source still gives the value, and the operation its derivative:
//
//   store s[t], x; barrier                     store s[t], x value_only; barrier
//   loop { ... s[t] += s[t + half] ... }  =>   loop { ... }
//   v = load s[0]                              v = surrogate (load s[0]), (reduce_add 256, 1, x)
//
// That needs the block's shape. Where it is not known, the usual shapes are tried. Those that agree share one version
// of the launch, behind a test, and any other shape gets the launch as it was.
#include "autodiff/raise/Raise.h"

#include <algorithm>

#include "autodiff/raise/EmitSection.h"
#include "autodiff/raise/Search.h"
#include "autodiff/raise/Tracer.h"
#include "ir/Clone.h"
#include "ir/Expr.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::autodiff {

using namespace ir;
using namespace raising;
using enum Opcode;

namespace {

/// Threads in a block, the likeliest first.
constexpr unsigned kUsualSizes[] = {256, 128, 512, 1024, 64, 32};

/// From a provisional run to the next: the first arm of this `if` is for some usual shapes, and the second for the
/// rest.
constexpr flag::Set kByShape = flag::Spare1;

unsigned threadsIn(const BlockShape& block) { return block[0] * block[1] * block[2]; }

/// A plan, and the shapes for which it is right. It was made for the first.
struct Decision {
  Op* launch;
  Plan plan;
  std::vector<BlockShape> shapes;
  bool isGuess = false;
};

/// Whether a plan for one size of block also serves another, if groups that fill the block grow with it.
bool serves(const Plan& plan, unsigned threads, const Plan& other, unsigned otherThreads) {
  auto isAlike = [&](Section section, const Section& theirs) {
    if (section.grouping.span() == threads) {
      if (section.grouping.step != 1) return false;
      section.grouping.size = otherThreads;
    }
    // The plan need not make every promise that it could.
    if (!section.isSameInGroup) section.isSameInGroup = theirs.isSameInGroup;
    return section == theirs;
  };
  return std::ranges::equal(plan.sections, other.sections, isAlike) &&
         std::ranges::includes(plan.activeStores, other.activeStores);
}

class Planner {
 public:
  Planner(const Function& entry, const RaiseOptions& options)
      : options_(options),
        pointsTo_(entry),
        activity_(entry, {.inputs = options.inputs}, pointsTo_, Nondeterminism(entry, pointsTo_)),
        uniformity_(entry) {}

  std::optional<Decision> decide(Op& launch) const {
    const Op* outer = launch.parentOp();
    bool isVersion = outer && outer->hasFlag(kByShape);
    auto receives = [&](const Op& op) {
      return communicates(op, pointsTo_) && op.numResults() == 1 && activity_.isActive(op.result());
    };
    if ((isVersion && &launch.parent() == &outer->region(1)) || collect(launch.region(), receives).empty())
      return std::nullopt;
    BlockShape block = knownSizes(launch);
    if (threadsIn(block) == 0) return guess(launch, block, isVersion);
    std::optional<Plan> plan = threadsIn(block) <= kMostThreadsInBlock ? planFor(launch, block) : std::nullopt;
    // What an earlier run has raised still has its stores to be marked.
    if (!plan || (plan->sections.empty() && collect(launch.region(), Surrogate).empty())) return std::nullopt;
    return Decision{&launch, std::move(*plan), {block}};
  }

 private:
  /// Zero along the axes where it is not known.
  BlockShape knownSizes(const Op& launch) const {
    BlockShape block{};
    for (unsigned axis = 0; axis < block.size(); ++axis) {
      const Value* size = launch.operand(launch_operand::Block + axis);
      if (size->isConstant()) block[axis] = std::min<Bits>(size->bits(), kMostThreadsInBlock + 1);
      if (options_.block[axis] != 0 && size == launch.function().parameter(launch_operand::Block + axis))
        block[axis] = options_.block[axis];
    }
    return block;
  }

  std::optional<Plan> planFor(Op& launch, const BlockShape& block, const Plan* similar = nullptr) const {
    std::optional<Trace> trace = traceBlock(launch, block, pointsTo_, uniformity_);
    return trace ? findSections(*trace, {activity_, uniformity_, options_.isProvisional, similar}) : std::nullopt;
  }

  /// The first axis that is not known takes all the threads that are left.
  static std::vector<BlockShape> usualShapes(BlockShape block) {
    size_t axis = std::ranges::find(block, 0U) - block.begin();
    std::ranges::replace(block, 0U, 1U);
    std::vector<BlockShape> shapes;
    for (unsigned threads : kUsualSizes)
      if (threads % threadsIn(block) == 0) shapes.emplace_back(block)[axis] = threads / threadsIn(block);
    return shapes;
  }

  std::optional<Decision> guess(Op& launch, const BlockShape& known, bool isVersion) const {
    // The mirror of a sum by shuffles is not bad enough to be worth a second kernel.
    auto gains = [](const Section& section) { return section.isExtremum() || section.grouping.needsBarriers(); };
    std::vector<std::pair<BlockShape, Plan>> plans;
    for (const BlockShape& block : usualShapes(known)) {
      std::optional<Plan> plan = planFor(launch, block, plans.empty() ? nullptr : &plans[0].second);
      if (plan) plans.emplace_back(block, std::move(*plan));
    }
    auto cost = [&](const auto& entry) {
      const Plan& plan = entry.second;
      return std::tuple(!isVersion && std::ranges::none_of(plan.sections, gains), plan.activeStores.size(),
                        plan.sections.size());
    };
    auto best = std::ranges::min_element(plans, {}, cost);
    if (best == plans.end() || std::get<0>(cost(*best))) return std::nullopt;
    Decision decision{&launch, best->second, {best->first}, true};
    for (const auto& [block, plan] : plans) {
      if (block == best->first || !serves(best->second, threadsIn(best->first), plan, threadsIn(block))) continue;
      decision.shapes.push_back(block);
    }
    return decision;
  }

  const RaiseOptions& options_;
  analysis::PointsTo pointsTo_;
  Activity activity_;
  analysis::Uniformity uniformity_;
};

Value* emitHasShape(const Builder& host, const Op& launch, const std::vector<BlockShape>& shapes) {
  Expr all(host, host.boolean(true));
  // The shapes differ along one axis at most.
  for (unsigned axis = 0; axis < 3; ++axis) {
    std::set<unsigned> sizes;
    for (const BlockShape& block : shapes) sizes.insert(block[axis]);
    Expr any = all.like(0);
    for (unsigned size : sizes) any = any | all.with(launch.operand(launch_operand::Block + axis)).equals(size);
    all = all & any;
  }
  return all;
}

/// Leaves the launch to these shapes, and a copy of it to the others.
void restrictTo(Op& launch, const std::vector<BlockShape>& shapes) {
  if (Op* outer = launch.parentOp(); outer && outer->hasFlag(kByShape)) {
    Builder host(*outer);
    return outer->setOperand(0, host.emit(And, {outer->operand(0), emitHasShape(host, launch, shapes)}));
  }
  Builder host(launch);
  Op& choice = host.createIf(emitHasShape(host, launch, shapes));
  choice.attributes.flags = flag::Versions | kByShape;
  Cloner(launch.function()).clone(launch, Builder::atEnd(choice.region(1)));
  launch.moveBefore(choice.region(0).yield());
}

void markValueOnly(const Op& launch, const Plan& plan) {
  analysis::PointsTo pointsTo(launch.function());
  for (Op* store : collect(launch.region(), Store)) {
    const analysis::PointsToSet& address = pointsTo.of(store->operand(0));
    if (isFloat(store->operand(1)->type()) && !plan.activeStores.contains(store) && !address.targets.empty() &&
        std::ranges::all_of(address.targets, analysis::isShared, &analysis::Target::object))
      store->attributes.flags |= flag::ValueOnly;
  }
}

void apply(const Decision& decision, const RaiseOptions& options) {
  Op& launch = *decision.launch;
  const BlockShape& block = decision.shapes.front();
  if (decision.isGuess) restrictTo(launch, decision.shapes);
  for (unsigned axis = 0; axis < block.size(); ++axis)
    if (std::ranges::all_of(decision.shapes, [&](const BlockShape& other) { return other[axis] == block[axis]; }))
      launch.setOperand(launch_operand::Block + axis, launch.function().integer(Type::I64, block[axis]));
  if (!options.isProvisional) markValueOnly(launch, decision.plan);
  EmitOptions emit{options.isProvisional, options.isForSecondOrder};
  if (decision.shapes.size() > 1) emit.blockSize = threadsIn(block);
  for (const Section& section : decision.plan.sections) emitSection(section, emit);
}

}  // namespace

void raiseSections(Function& entry, const RaiseOptions& options) {
  auto mayExchange = [](const Op& op) { return op.is(Shared) || op.info().shape == Shape::Shuffle; };
  auto isExponential = [](const Op& op) { return op.is(Exp) || op.is(Exp2) || op.is(Exp10) || op.is(Pow); };
  if (collect(entry.body(), mayExchange).empty()) return;
  if (options.isProvisional && collect(entry.body(), isExponential).empty()) return;

  std::vector<Decision> decisions;
  {
    Planner planner(entry, options);
    for (Op* launch : collect(entry.body(), Launch))
      if (auto decision = planner.decide(*launch)) decisions.push_back(std::move(*decision));
  }
  for (const Decision& decision : decisions) apply(decision, options);
  if (options.isProvisional) return;
  for (Op* branch : collect(entry.body(), If)) branch->attributes.flags &= ~kByShape;
}

void dropProvisionalExtrema(Function& entry) {
  std::vector<Op*> surrogates = collect(entry.body(), [](const Op& op) {
    const Op* raised = op.is(Surrogate) ? op.operand(1)->op() : nullptr;
    return raised && analysis::isExtremumOfGroup(*raised) && raised->hasFlag(flag::Provisional);
  });
  for (Op* surrogate : surrogates) surrogate->replaceWith({surrogate->operand(0)});
  if (!surrogates.empty()) rewrite::removeDeadCode(entry);
}

}  // namespace unweave::autodiff
