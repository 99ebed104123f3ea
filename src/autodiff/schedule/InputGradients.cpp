// Each addition to the gradient of an input touches what its load touched. So the proofs are about the loads, around
// which the guards and the limits of loops are still plain to see, and only about those whose additions have survived
// merging. In turn:
//
//   1. A few strays are put off, if that gives every element of the rest one owner. The owners need no atomics.
//   2. Where the gradient is to be overwritten, the sweep's first pass over it stores, if it touches no element twice.
//   3. What that pass may miss is cleared first. For most kernels, the host finds that this is nothing.
#include "autodiff/schedule/InputGradients.h"

#include <algorithm>
#include <utility>

#include "analysis/control/Loops.h"
#include "analysis/control/Nesting.h"
#include "autodiff/schedule/Clearing.h"
#include "autodiff/schedule/MergeAdditions.h"
#include "ir/Clone.h"
#include "rewrite/guards/Coverage.h"

namespace unweave::autodiff {

using namespace ir;
using namespace schedule;
using enum Opcode;

namespace {

using Ops = std::vector<Op*>;

/// Each load of a buffer is compared with each other.
constexpr size_t kMostComparedLoads = 128;

class Scheduler {
 public:
  Scheduler(Op& launch, const InputGradient& input, const SweepRecord& record, KernelFacts& facts)
      : launch_(launch), input_(input), facts_(facts), host_(launch) {
    for (Op* addition : collect(launch.region(), AtomicAdd)) {
      auto found = record.loads.find(addition);
      if (found == record.loads.end() || std::ranges::count(input.loads, found->second) == 0) continue;
      if (Value* test = testThatSkips(*addition)) {
        fallbacks_.push_back(addition);
        if (std::ranges::count(whenMerged_, test) == 0) whenMerged_.push_back(test);
      } else {
        owned_.push_back({found->second, addition});
      }
    }
  }

  void run() {
    Reversals strays = findStrays(launch_, owned_, facts_);
    std::erase_if(owned_, [&](Reversal one) { return std::ranges::count(strays, one.load, &Reversal::load) != 0; });
    rewrite::Ownership ownership = ownershipOf(owned_);
    if (ownership.isExclusive->is(0)) return clear({}, ownership.isExclusive);
    whenMerged_.push_back(ownership.isExclusive);
    Value* isExclusive = emitAllOf(launch_, whenMerged_);
    isExclusive->name = "owns_" + input_.buffer->name;
    for (auto [load, addition] : owned_) setExclusive(*addition, isExclusive);
    if (!strays.empty()) putOff(launch_, strays, isExclusive, input_.buffer, input_.gradient);

    Value* isOnce = ownership.isTouchedOnce->is(0) ? ownership.isTouchedOnce : isExclusive;
    Reversals stored = owned_;
    Value* isStored = isOnce;
    if (input_.start != GradientStart::Sum && isOnce->is(0)) std::tie(stored, isStored) = firstPass(isExclusive);
    if (input_.start == GradientStart::Sum || isStored->is(0)) stored.clear();
    clear(loadsInOrder(stored), isStored);

    Value* staysNarrow = strays.empty() ? isOnce : host_.boolean(false);
    for (Op* addition : fallbacks_) lower(*addition, staysNarrow, nullptr);
    for (auto [load, addition] : owned_)
      lower(*addition, staysNarrow, std::ranges::count(stored, load, &Reversal::load) != 0 ? isStored : nullptr);
  }

 private:
  Ops loadsInOrder(const Reversals& reversals) const {
    Ops loads = input_.loads;
    std::erase_if(loads, [&](const Op* load) { return std::ranges::count(reversals, load, &Reversal::load) == 0; });
    return loads;
  }

  rewrite::Ownership ownershipOf(const Reversals& reversals) const {
    return rewrite::emitOwnershipTests(launch_, loadsInOrder(reversals));
  }

  /// The additions that come before all others and touch no element twice, and the test under which that is so.
  std::pair<Reversals, Value*> firstPass(Value* isExclusive) const {
    const Op& first = *owned_.front().load;
    auto isInSameLoop = [&](const Op& load) {
      return analysis::loopAround(load, load) == analysis::loopAround(first, first);
    };
    auto isBeside = [&](const Op& load) { return &load.parent() == &first.parent(); };
    size_t tried = owned_.size();
    for (const std::function<bool(const Op&)>& belongs : {std::function(isInSameLoop), std::function(isBeside)}) {
      auto end = std::ranges::find_if_not(owned_, [&](Reversal one) { return belongs(*one.load); });
      Reversals pass(owned_.begin(), end);
      auto sharesLoop = [&](Reversal one) { return analysis::loopAround(*one.load, first) != nullptr; };
      if (std::exchange(tried, pass.size()) == pass.size() || std::any_of(end, owned_.end(), sharesLoop)) continue;
      Value* isOnce = ownershipOf(pass).isTouchedOnce;
      if (!isOnce->is(0)) return {pass, emitAllOf(launch_, {isOnce, isExclusive})};
    }
    return {{}, host_.boolean(false)};
  }

  /// Zeroes what the caller wants overwritten, but for the elements of these loads if `isStored`.
  void clear(const Ops& stored, Value* isStored) const {
    if (input_.start == GradientStart::Garbage) {
      Value* isCovered = host_.boolean(false);
      if (!stored.empty())
        isCovered = host_.emit(And, {isStored, rewrite::emitCoverageTest(launch_, input_.buffer, stored)});
      Value* bytes = host_.select(isCovered, host_.zero(Type::I64), host_.emit(Extent, {input_.buffer}));
      host_.create(Fill, {input_.gradient, host_.zero(Type::I8), bytes});
    } else if (input_.start == GradientStart::GarbageWhereRead) {
      emitClearing(host_, launch_, loadsOfOtherElements(stored), input_.buffer, input_.gradient);
      if (stored.empty()) return;
      Builder otherwise = Builder::atEnd(host_.createIf(isStored).region(1));
      emitClearing(otherwise, launch_, stored, input_.buffer, input_.gradient);
    }
  }

  /// Enough loads to read, together with `known`, all that the kernel reads of the buffer.
  Ops loadsOfOtherElements(Ops known) const {
    Ops others;
    for (Op* load : input_.loads) {
      auto readsIt = [&](const Op* other) {
        return Lockstep(load->parent(), other->parent(), facts_).haveOneElement(*load, *other);
      };
      if (std::ranges::count(known, load) != 0) continue;
      if (input_.loads.size() <= kMostComparedLoads && std::ranges::any_of(known, readsIt)) continue;
      known.push_back(others.emplace_back(load));
    }
    return others;
  }

  /// Halves that are added to just once need no wider sum. The branch leaves that to widenShadows.
  static void lower(Op& addition, Value* isOnce, Value* isStored) {
    if (!isHalf(accessedType(addition)) || isOnce->is(0)) return storeIf(addition, isStored);
    Op& choice = Builder(addition).createIf(isOnce);
    choice.attributes.flags = flag::TouchesOnce;
    storeIf(Cloner(addition.function()).clone(addition, Builder::atEnd(choice.region(0))), isStored);
    addition.moveBefore(choice.region(1).yield());
    storeIf(addition, isStored);
  }

  static void storeIf(Op& addition, Value* test) {
    if (!test) return;
    Op& choice = Builder(addition).createIf(test);
    Builder::atEnd(choice.region(0))
        .at(addition.location)
        .create(Store, {addition.operand(0), addition.operand(1)}, {}, addition.attributes);
    addition.moveBefore(choice.region(1).yield());
  }

  Op& launch_;
  const InputGradient& input_;
  KernelFacts& facts_;
  Builder host_;
  Reversals owned_;  ///< In the order of the sweep.
  Ops fallbacks_;    ///< Additions that were merged into those, and run only if one of `whenMerged_` fails.
  Values whenMerged_;
};

}  // namespace

void scheduleInputGradients(Op& launch, const std::vector<InputGradient>& inputs, const SweepRecord& record) {
  if (inputs.empty()) return;
  KernelFacts facts(launch, analysis::PointsTo(launch.function()), record);
  // All find their additions first, since scheduling makes new ones.
  std::vector<Scheduler> schedulers;
  schedulers.reserve(inputs.size());
  for (const InputGradient& input : inputs) schedulers.emplace_back(launch, input, record, facts);
  for (Scheduler& scheduler : schedulers) scheduler.run();
}

}  // namespace unweave::autodiff
