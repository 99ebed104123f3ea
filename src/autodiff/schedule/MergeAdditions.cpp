// The sweep of a norm adds to the gradient of a row once for each pass that read it. Additions commute, so an early one
// can wait for the last, whatever barriers and reductions stand between, as long as nothing looks at the gradient:
//
//   for i { d_x[i] += d_y[i] * s; d_s += d_y[i] * x[i] }        for i { d_s += d_y[i] * x[i] }
//   d_sum = reduce(...)                                    =>   d_sum = reduce(...)
//   for i { d_x[i] += d_sum * x[i] }                            for i { d_x[i] += d_y[i] * s + d_sum * x[i] }
//
// A term from an earlier loop is computed again, from memory that the kernel never writes and from what the last loop
// has anyway. A loop that did nothing else is then dead, which is how neighbouring loops fuse. Outside loops the term
// simply waits in a register.
#include "autodiff/schedule/MergeAdditions.h"

#include <algorithm>
#include <ranges>

#include "analysis/control/Slice.h"
#include "analysis/memory/ProgramOrder.h"
#include "autodiff/schedule/Repetition.h"
#include "ir/Idioms.h"
#include "rewrite/build/Export.h"

namespace unweave::autodiff {

using namespace ir;
using namespace schedule;
using enum Opcode;

namespace {

using Ops = std::vector<Op*>;

/// What one update of memory is worth, in the units of Ops.def. A CPU has the row in its cache, and gains only if a few
/// loads and products take the update's place. On a GPU, or where halves would need a buffer of floats, a maths
/// function may.
constexpr unsigned kWorthInCache = 12, kWorthInMemory = 40;
/// Each addition to a gradient is compared with each other.
constexpr size_t kMostAdditions = 256;

bool isAddition(const Op& op) { return op.is(AtomicAdd) && op.hasFlag(flag::Gradient) && op.result()->isUnused(); }

/// Most zero-wins products run as plain ones, and most indices are free.
unsigned costOf(const Op& op) {
  if (op.is(ZeroWinsMul)) return 1;
  return !op.is(Load) && !isFloat(op.result()->type()) && op.info().cost == 1 ? 0 : op.info().cost;
}

void addTo(Op& addition, Value* term) {
  setTerm(addition, Builder(addition).emit(FAdd, {term, termOf(addition)}, flag::Contract));
}

/// Merges the additions to one gradient.
class Merger {
 public:
  Merger(Op& launch, KernelFacts& facts, Ops additions, bool isForGpu)
      : launch_(launch),
        facts_(facts),
        worth_(isForGpu || isHalf(accessedType(*additions[0])) ? kWorthInMemory : kWorthInCache),
        additions_(std::move(additions)) {}

  void run() {
    for (Op* addition : Ops(additions_)) moveBehindGuardedTwin(*addition);
    std::vector<const Region*> places;
    for (const Op* addition : std::views::reverse(additions_))
      if (std::ranges::count(places, &addition->parent()) == 0) places.push_back(&addition->parent());
    for (const Region* early : places)
      for (const Region* late : places) merge(*early, *late);
  }

 private:
  struct Pair {
    Op *early, *late;
  };

  /// Of `a[i] += u; if c { a[i] += v }`, it is the first that can take both terms.
  void moveBehindGuardedTwin(Op& addition) {
    auto own = std::ranges::find(additions_, &addition);
    for (auto later = std::prev(additions_.end()); later != own; --later) {
      const Region& guarded = (*later)->parent();
      if (&guarded == &addition.parent() || !addition.parent().encloses(&guarded)) continue;
      Lockstep lockstep(guarded, addition.parent(), facts_);
      if (!lockstep.haveOneElement(**later, addition)) continue;
      const Op& branch = *lockstep.firstPath().front()->parentOp();
      addition.moveBefore(*branch.next());
      auto isPassed = [&](const Op* op) { return isIn(*op, branch); };
      std::rotate(own, std::next(own), std::find_if_not(later, additions_.end(), isPassed));
      return;
    }
  }

  static bool isIn(const Op& op, const Op& branch) {
    return std::ranges::any_of(branch.regions(), [&](const auto& arm) { return arm->encloses(&op.parent()); });
  }

  void merge(const Region& early, const Region& late) {
    std::optional<Lockstep> lockstep;
    std::vector<Pair> pairs;
    Ops later;
    for (Op* addition : std::views::reverse(additions_)) {
      if (&addition->parent() == &early && !later.empty()) {
        if (!lockstep) lockstep.emplace(early, late, facts_);
        if (!lockstep->holds()) return;
        auto twin = std::ranges::find_if(later, [&](const Op* op) { return lockstep->haveOneElement(*addition, *op); });
        if (twin != later.end()) pairs.insert(pairs.begin(), {addition, *twin});
      }
      if (&addition->parent() == &late) later.push_back(addition);
    }
    if (pairs.empty()) return;
    if (lockstep->firstLoop()) return sink(std::move(pairs), *lockstep);
    for (auto [from, to] : pairs) {
      Value* term = termOf(*from);
      addTo(*to, rewrite::passOut(early, late, term, launch_.function().constant(term->type(), 0)));
      std::erase(additions_, from);
      from->erase();
    }
  }

  /// The fields of a vector go together, so that their loads and their stores stay side by side.
  void sink(std::vector<Pair> pairs, Lockstep& lockstep) {
    // A register will sum these over their loop.
    std::erase_if(pairs, [&](Pair pair) { return !lockstep.firstLoop()->defines(pair.early->operand(0)); });
    if (pairs.empty()) return;
    Op& position = **std::ranges::find_if(
        additions_, [&](const Op* addition) { return std::ranges::count(pairs, addition, &Pair::late) != 0; });
    Values terms;
    for (auto [early, late] : pairs) terms.push_back(termOf(*early));
    Repetition repetition(terms, position, lockstep, facts_);
    if (!repetition.isPossible() || !isWorthIt(repetition.work(), pairs)) return;

    Value* test = emitAllOf(launch_, repetition.tests());
    auto repeat = [&](const Builder& at) { return repetition.emit(at); };
    auto zeros = [&](const Builder& at) {
      Values nothing;
      for (const Value* term : terms) nothing.push_back(at.zero(term->type()));
      return nothing;
    };
    Values repeated = test->is(1) ? repeat(Builder(position)) : Builder(position).ifElse(test, repeat, zeros);
    Op* fallback = test->is(1) ? nullptr : &Builder::after(*pairs.back().early).createIf(test).region(1).yield();
    for (size_t i = 0; i < pairs.size(); ++i) {
      addTo(*pairs[i].late, repeated[i]);
      std::erase(additions_, pairs[i].early);
      fallback ? pairs[i].early->moveBefore(*fallback) : pairs[i].early->erase();
    }
  }

  /// What the early loop computed for these additions alone is only moved.
  bool isWorthIt(const std::vector<const Op*>& work, const std::vector<Pair>& pairs) const {
    auto fits = [&](auto isRepeated) {
      size_t cost = 0;
      for (const Op* op : work) cost += isRepeated(*op) ? costOf(*op) : 0;
      return cost <= worth_ * pairs.size();
    };
    if (fits([](const Op&) { return true; })) return true;
    analysis::Slice staying(launch_.region());
    for (const Op* write : collect(launch_.region(), &Op::stores))
      if (std::ranges::count(pairs, write, &Pair::early) == 0) staying.add(*write);
    return fits([&](const Op& op) { return staying.contains(op); });
  }

  Op& launch_;
  KernelFacts& facts_;
  size_t worth_;
  Ops additions_;  ///< In program order.
};

/// For each gradient with several, the additions after which nothing else touches it.
std::vector<Ops> unobservedAdditions(const Op& launch, const analysis::PointsTo& pointsTo) {
  analysis::ProgramOrder order(launch.region());
  Ops others = collect(launch.region(), [](const Op& op) { return op.isAccess() && !isAddition(op); });
  Values gradients;
  std::vector<Ops> additions;
  for (Op* addition : collect(launch.region(), isAddition)) {
    const analysis::PointsToSet& address = pointsTo.of(addition->operand(0));
    auto observes = [&](const Op* other) {
      return order.mayFollow(*other, *addition) && pointsTo.mayOverlap(*other, *addition);
    };
    if (address.isUnknown || address.targets.empty() || !analysis::isGlobal(address.targets[0].object) ||
        std::ranges::any_of(others, observes))
      continue;
    size_t index = std::ranges::find(gradients, address.targets[0].object) - gradients.begin();
    if (index == gradients.size()) {
      gradients.push_back(address.targets[0].object);
      additions.emplace_back();
    }
    additions[index].push_back(addition);
  }
  std::erase_if(additions, [](const Ops& ops) { return ops.size() < 2 || ops.size() > kMostAdditions; });
  return additions;
}

}  // namespace

Value* schedule::termOf(const Op& addition) {
  Value* term = addition.operand(1);
  if (!isHalf(term->type())) return term;
  const Op* rounding = term->definedBy(FloatCast);
  return rounding ? rounding->operand(0) : Builder(*addition.result()->op()).cast(FloatCast, term, Type::F32);
}

void schedule::setTerm(Op& addition, Value* term) {
  addition.setOperand(1, converted(Builder(addition), term, accessedType(addition)));
}

Value* schedule::emitAllOf(Op& launch, const Values& tests) {
  Builder host(launch);
  if (tests.size() <= 1) return tests.empty() ? host.boolean(true) : tests[0];
  Value* all = tests[0];
  for (Value* test : std::span(tests).subspan(1)) all = host.emit(And, {all, test});
  return host.emit(Specialize, {all});
}

void mergeAdditions(Function& backward, const SweepRecord& record, bool isForGpu) {
  for (Op* launch : collect(backward.body(), Launch)) {
    analysis::PointsTo pointsTo(backward);
    std::vector<Ops> byGradient = unobservedAdditions(*launch, pointsTo);
    if (byGradient.empty()) continue;
    KernelFacts facts(*launch, pointsTo, record);
    for (Ops& additions : byGradient) Merger(*launch, facts, std::move(additions), isForGpu).run();
  }
}

}  // namespace unweave::autodiff
