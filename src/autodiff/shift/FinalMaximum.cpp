// Maxima that cancel may take any values, and so may all take the final one. The sums then end as the source's do, and
// a stand-in that computes them in that way can give their derivatives. That takes:
//
//  - No derivative leaves a sum while it has a running maximum. An output of every step, as in RWKV, would underflow.
//  - Every rescaling goes from one maximum to another that is at least as large, so no new term overflows.
//  - Threads that add to one sum agree on the final maximum.
//  - No condition in the stand-in needs a running maximum, or that would have to be taped after all. A test for -inf
//    can go, if the two sides differ only in sums that have no terms yet.
//
// The last maximum is tried first. If a merge across lanes does not qualify, each thread's own loop still may.
#include "autodiff/shift/FinalMaximum.h"

#include <algorithm>
#include <ranges>

#include <utility>
#include "analysis/control/Groups.h"
#include "analysis/control/Nesting.h"
#include "analysis/control/Slice.h"
#include "analysis/memory/ProgramOrder.h"
#include "autodiff/shift/Rescalings.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;
using enum Weight::Kind;

namespace {

/// What all the plans for a kernel go by.
struct Facts {
  const Region& kernel;
  const Addresses& addresses;
  const Maxima& maxima;
  const Lanes& lanes;
  const Proof& proof;
  const DerivativeFlow& flow;
  Values allMaxima = maxima.all();
  std::vector<Op*> writes = collect(kernel, &Op::stores);
  analysis::ProgramOrder order{kernel};
};

/// The operation of the region that is or holds another.
Op& holderIn(const Region& region, Op& op) { return &op.parent() == &region ? op : holderIn(region, *op.parentOp()); }

bool isNarrowing(const Op& op) { return op.is(FloatCast) && !widens(op); }

class Planner {
 public:
  Planner(const Facts& facts, Value* final) : facts_(facts), maxima_(facts.maxima) { plan_.final = final; }

  std::optional<StandIn> run() {
    if (!findMaxima() || !findExits()) return std::nullopt;
    for (Use exit : plan_.exits) {
      Op* load = exit.value()->definedBy(Load);
      load ? addChangingLoad(*load) : pending_.push_back(exit.value());
    }
    follow();
    if (!isViable_) return std::nullopt;
    findPosition();
    addData();
    for (Use exit : plan_.exits) checkExit(exit.value());
    bool isGuardedWell = !hasGuards_ || (areTermsBelow_ && !hasHiddenFactors_);
    return isViable_ && isGuardedWell && chooseMaximum() ? std::optional(std::move(plan_)) : std::nullopt;
  }

 private:
  const Weight& weightOf(const Value* value) const { return facts_.proof.weightOf(value); }
  void require(bool condition) { isViable_ &= condition; }

  bool names(const Value* value, bool countsFinal) const {
    const Weight& weight = weightOf(value);
    return !weight.is(Lost) && std::ranges::any_of(weight.rates, [&](const auto& entry) {
      return plan_.replaced.contains(entry.first) && (countsFinal || entry.first != plan_.final);
    });
  }
  bool isRunning(const Value* value) const { return names(value, false); }
  /// Whether it has another value in the stand-in.
  bool changes(const Value* value) const { return names(value, true) || sums_.contains(value); }

  bool findMaxima() {
    ValueSet earlier = analysis::closureOf({plan_.final}, [&](Value* value) {
      if (!maxima_.contains(value)) return Values{};
      Values sources = maxima_.sourcesOf(value);
      sources.push_back(maxima_.rootOf(value));
      if (const Op* reduction = maxima_.reductionOf(value)) sources.push_back(reduction->result());
      return sources;
    });
    std::optional<Direction> direction;
    for (Value* value : facts_.allMaxima) {
      if (!earlier.contains(maxima_.rootOf(value))) continue;
      plan_.replaced.insert(value);
      const Op& op = *value->definer();
      require(!isNarrowing(op));
      if (std::optional<Direction> own = directionOf(op)) require(std::exchange(direction, own).value_or(*own) == own);
    }
    plan_.direction = direction.value_or(Direction::Up);
    for (const Value* value : facts_.allMaxima)
      if (plan_.replaced.contains(value) && value->definedBy(Select) && maxima_.originalOf(value))
        guardOf(*value->op());
    return isViable_ && direction && isFullFloat(plan_.final->type());
  }

  /// The sums are followed until they have the final maximum, and are complete.
  bool findExits() {
    const auto& edges = facts_.flow.edges();
    auto isSum = [&](Value* value) { return sums_.contains(value); };
    auto isFinal = [&](const Value* value) {
      return weightOf(value).is(Factor) && names(value, true) && !isRunning(value);
    };
    for (const auto& [use, consumer] : edges)
      if (isRunning(use.value()) && !maxima_.contains(use.value())) sums_.insert(use.value());
    for (size_t known = 0; std::exchange(known, sums_.size()) != sums_.size();) {
      for (const auto& [use, consumer] : edges | std::views::reverse) {
        if (!consumer || !isSum(use.value())) continue;
        bool completes = consumer->definedBy(FAdd) && std::ranges::all_of(use.op->operands(), isSum);
        bool isUnfinished = !isFinal(use.value());
        if (weightOf(consumer).is(Zero) || (isFinal(consumer) && (isUnfinished || completes))) sums_.insert(consumer);
      }
    }
    for (const auto& [use, consumer] : edges) {
      if (!isSum(use.value()) || isSum(consumer) || weightOf(use.value()).is(Zero)) continue;
      if (!isFinal(use.value())) return false;
      if (std::ranges::count(plan_.exits, use) == 0) plan_.exits.push_back(use);
      plan_.rate = weightOf(use.value()).rates.at(plan_.final);
    }
    return !plan_.exits.empty();
  }

  /// The test of a branch or a select, if it asks whether one of the maxima is empty.
  std::optional<EmptinessTest> guardOf(const Op& op) {
    if (!op.is(If) && !op.is(Select)) return std::nullopt;
    std::optional<EmptinessTest> test = maxima_.asEmptinessTest(op.operand(0));
    if (!test || !plan_.replaced.contains(test->maximum)) return std::nullopt;
    require(test->direction == plan_.direction);
    hasGuards_ = true;
    return test;
  }

  /// Whether the stand-in may take the full side of a guard even while the maximum is empty.
  bool mayIgnore(const EmptinessTest& test, Value* full, const Value* empty) const {
    auto hasEmpty = [&](const Value* value, const std::optional<Polynomial>& rate) {
      return std::ranges::any_of(weightOf(value).rates, [&](const auto& entry) {
        return (!rate || entry.second == *rate) && maxima_.isBeyond(test.maximum, entry.first, plan_.direction);
      });
    };
    const Weight& weight = weightOf(full);
    if (weight.is(Offset)) {
      // It must be a multiple of the maximum. With the score inside the guard, a masked term would not be 0.
      auto isReplaced = [&](const Value* factor) { return plan_.replaced.contains(factor); };
      return weight.rates.size() == 1 && hasEmpty(full, std::nullopt) && empty->isConstant() &&
             std::ranges::any_of(Polynomial::ofProduct(full).symbols(), isReplaced);
    }
    // A rescaling only multiplies sums that are still 0.
    if (hasEmpty(full, plan_.rate * -1)) return empty->isConstant();
    return hasEmpty(full, plan_.rate) &&
           (weightOf(empty).is(Zero) || (weightOf(empty).is(Factor) && hasEmpty(empty, plan_.rate)));
  }

  /// Of an exponent, if all the maxima are one, and so is whatever `isMaximum`.
  bool vanishes(Value* exponent, const std::function<bool(Value*)>& isMaximum) const {
    Polynomial::Closed closed = [&](Value* value) -> std::optional<Polynomial> {
      if (plan_.replaced.contains(value) || isMaximum(value)) return Polynomial::symbol(plan_.final);
      if (!changes(value)) return Polynomial::symbol(value);
      const Op* op = value->op();
      if (op && op->hasFlag(flag::Restated)) return Polynomial::of(op->operand(1), closed);
      std::optional<EmptinessTest> test = op && op->is(Select) ? maxima_.asEmptinessTest(op->operand(0)) : std::nullopt;
      return test ? std::optional(Polynomial::of(op->operand(2 - test->emptySide), closed)) : std::nullopt;
    };
    return Polynomial::of(exponent, closed).isZero();
  }

  /// A factor is that of a term, exp(x - m), or of a rescaling, exp(before - m).
  void checkFactor(Value* value) {
    Value *maximum = nullptr, *before = nullptr;
    for (const auto& [root, rate] : weightOf(value).rates)
      require(plan_.replaced.contains(root) && (rate == plan_.rate || rate == plan_.rate * -1) &&
              !std::exchange(rate == plan_.rate ? maximum : before, root));
    require(maximum != nullptr);
    if (!isViable_ || !value->op() || !rateOfExponential(*value->op())) return;
    Value* exponent = value->op()->operand(0);
    if (before) {
      require(maxima_.isBeyond(maximum, before, plan_.direction));
      if (vanishes(exponent, [](Value*) { return false; })) plan_.ones.insert(value);
    } else {
      areTermsBelow_ &= vanishes(exponent, [&](Value* x) { return maxima_.isBeyond(maximum, x, plan_.direction); });
    }
  }

  /// Only what changes may depend on what changes.
  void need(Value* value, bool mayChange) {
    require(mayChange || !changes(value));
    (changes(value) ? pending_ : data_).push_back(value);
  }

  void need(Use use, bool mayChange) {
    need(use.value(), mayChange);
    auto hidden = facts_.proof.hiddenFactors.find(use);
    if (hidden == facts_.proof.hiddenFactors.end()) return;
    hasHiddenFactors_ = true;
    require(mayChange);
    for (const auto& [start, rate] : hidden->second) {
      require(rate == plan_.rate);
      need(start, true);
      for (Value* symbol : rate.symbols()) need(symbol, false);
    }
  }

  void follow() {
    while (!pending_.empty() && isViable_) {
      Value* value = pending_.back();
      pending_.pop_back();
      if (!plan_.replaced.contains(value) && plan_.values.insert(value).second) addChanging(value);
    }
  }

  void addChanging(Value* value) {
    Op& op = *value->definer();
    const Weight& weight = weightOf(value);
    if (weight.is(Factor)) checkFactor(value);
    auto isReplaced = [&](const auto& entry) { return plan_.replaced.contains(entry.first); };
    require(std::ranges::all_of(weight.rates, isReplaced) && !(weight.is(Offset) && isNarrowing(op)));
    addOp(op);
    if (plan_.ones.contains(value)) return;
    if (std::optional<EmptinessTest> test = guardOf(op)) {
      std::vector<Use> sides = usesBehind(value);
      Use full = sides[1 - test->emptySide];
      require(mayIgnore(*test, full.value(), sides[test->emptySide].value()));
      if (op.is(If)) plan_.takenArms[&op] = 1 - test->emptySide;
      return addShortcut(value, full);
    }
    if (op.is(Surrogate) && !weight.is(Offset)) return addShortcut(value, {&op, 1});
    if (op.is(Surrogate)) {
      // The clamp of a restated difference.
      require(op.hasFlag(flag::Restated) && op.operand(0)->op());
      if (isViable_ && plan_.values.insert(op.operand(0)).second) addOp(*op.operand(0)->op());
      return need(op.operand(1), true);
    }
    if (op.has(trait::Convergent)) exchanges_.push_back(&op);
    if (op.is(Load)) addChangingLoad(op);
    addOperands(value, true);
  }

  void addChangingLoad(Op& load) {
    if (analysis::isShared(addCopy(load, true))) exchanges_.push_back(&load);
  }

  void addShortcut(const Value* value, Use use) {
    plan_.shortcuts.emplace(value, use);
    need(use, true);
  }

  void addOp(Op& op) {
    require(op.isPure() || op.is(If) || op.is(Loop) || op.is(Load) || op.is(Store) || op.is(Barrier) ||
            op.is(WarpBarrier) || (op.has(trait::Convergent) && !op.has(trait::Orders)));
    if (plan_.ops.insert(&op).second) unplaced_.push_back(&op);
  }

  void addOperands(Value* value, bool mayChange) {
    Op& op = *value->definer();
    if (op.is(Loop)) plan_.values.insert({op.result(value->index()), op.region().argument(value->index())});
    if (!op.regions().empty())
      for (Use use : usesBehind(value)) need(use, mayChange);
    for (unsigned i = 0; i < op.operands().size() && op.regions().empty(); ++i) need(Use{&op, i}, mayChange);
  }

  /// Sends a load to a copy of its array, with all the stores that it may see. Returns that array.
  Value* addCopy(Op& load, bool mayChange) {
    auto copy = [&](const Op& access) {
      Value* array = access.operand(0);
      while (array->definedBy(PtrAdd)) array = array->op()->operand(0);
      require(array->definedBy(Local) || array->definedBy(Shared));
      plan_.redirected.insert(&access);
      return array;
    };
    for (Op* write : facts_.writes) {
      if (!facts_.addresses.mayOverlap(*write, load) || !facts_.order.mayFollow(load, *write)) continue;
      copy(*write);
      addOp(*write);
      need(write->operand(0), false);
      need(Use{write, 1}, mayChange);
    }
    return copy(load);
  }

  void findPosition() {
    std::vector<Op*> waiting;
    waiting.reserve(plan_.exits.size());
    for (Use exit : plan_.exits) waiting.push_back(exit.value()->definedBy(Load) ? exit.value()->op() : exit.op);
    region_ = &waiting[0]->parent();
    for (const auto& ops : {waiting, unplaced_})
      for (const Op* op : ops)
        while (!region_->encloses(&op->parent())) region_ = &region_->parentOp()->parent();
    for (const Op& op : *region_) places_.emplace(&op, places_.size());
    plan_.position = &holderIn(*region_, *std::ranges::min(waiting, {}, [&](Op* op) { return placeOf(*op); }));
  }

  size_t placeOf(Op& op) const { return places_.at(&holderIn(*region_, op)); }

  /// Whether an operation in these places, both included, may change what a load gives, or would give from a copy.
  bool isOverwritten(const Op& load, size_t first, size_t last, bool isFromCopy = false) const {
    return std::ranges::any_of(facts_.writes, [&](Op* write) {
      return region_->encloses(&write->parent()) && placeOf(*write) >= first && placeOf(*write) <= last &&
             facts_.addresses.mayOverlap(*write, load) && (!isFromCopy || plan_.redirected.contains(write));
    });
  }

  /// A sum comes out of the stand-in through its branches, or is loaded from a copy that is complete.
  void checkExit(const Value* sum) {
    if (Op* load = sum->definedBy(Load)) return require(!isOverwritten(*load, placeOf(*load), places_.size(), true));
    for (const Region* inner = sum->region(); inner != region_; inner = &inner->parentOp()->parent())
      require(inner->parentOp()->is(If) && !plan_.takenArms.contains(inner->parentOp()));
  }

  /// Adds what is the same in the stand-in, but out of its sight: scores, addresses, conditions and barriers.
  void addData() {
    do {
      while (isViable_ && !(data_.empty() && unplaced_.empty())) {
        for (Op* op : std::exchange(unplaced_, {})) addPlace(*op);
        for (Value* value : std::exchange(data_, {}))
          if (!isVisible(value, *plan_.position) && plan_.values.insert(value).second) addData(value);
      }
      if (isViable_ && needsBarriers()) addBarriers();
    } while (isViable_ && !unplaced_.empty());
  }

  void addData(Value* value) {
    Op& op = *value->definer();
    const Weight& weight = weightOf(value);
    require(region_->defines(value) && !weight.is(Offset) && !weight.is(Factor) && !plan_.takenArms.contains(&op));
    if (!isViable_) return;
    addOp(op);
    addOperands(value, false);
    if (!op.is(Load)) return;
    size_t own = placeOf(op), position = placeOf(*plan_.position);
    if (op.hasFlag(flag::Volatile) || isOverwritten(op, std::min(own, position), std::max(own + 1, position) - 1))
      addCopy(op, false);
  }

  void addPlace(Op& op) {
    require(region_->encloses(&op.parent()));
    if (!isViable_) return;
    if (!op.regions().empty() && !plan_.takenArms.contains(&op)) need(op.operand(0), false);
    if (op.is(Loop)) need(op.region().yield().operand(0), false);
    if (&op.parent() == region_) return;
    addOp(*op.parentOp());
    // What a guard skipped might not be safe to do.
    if (auto taken = plan_.takenArms.find(op.parentOp()); taken != plan_.takenArms.end())
      require(op.isPure() && &op.parent() == &op.parentOp()->region(taken->second));
  }

  bool needsBarriers() const {
    return std::ranges::any_of(facts_.writes, [&](const Op* write) {
      const Value* array = facts_.addresses.of(write->operand(0)).single();
      auto touches = [&](const Op* op) { return op->isAccess() && facts_.addresses.mayOverlap(*op, *write); };
      return !(array && analysis::isLocal(array)) && std::ranges::any_of(plan_.ops, touches);
    });
  }

  void addBarriers() {
    size_t first = placeOf(*plan_.position), end = first;
    for (const Op& op : *region_) {
      if (!plan_.ops.contains(&op)) continue;
      first = std::min(first, places_.at(&op));
      end = std::max(end, places_.at(&op) + 1);
    }
    for (Op* barrier : collect(*region_, [](const Op& op) { return op.has(trait::Orders); })) {
      if (placeOf(*barrier) < first || placeOf(*barrier) >= end) continue;
      if (!plan_.ops.contains(barrier))
        for (Value* mask : barrier->operands()) need(mask, false);
      addOp(*barrier);
    }
  }

  /// Where only one thread ends with the maximum, the reduction that it stands for gives it to all.
  bool chooseMaximum() {
    Values candidates = {plan_.final}, needed = plan_.rate.symbols();
    needed.push_back(plan_.final);
    auto canConvert = [&](Use exit) {
      return std::ranges::all_of(needed, [&](const Value* value) { return isVisible(value, *exit.op); });
    };
    for (Value* value : facts_.allMaxima) {
      const Op* reduction = maxima_.rootOf(value) == plan_.final ? maxima_.reductionOf(value) : nullptr;
      if (reduction && std::ranges::all_of(plan_.exits, canConvert)) candidates.push_back(reduction->result());
    }
    auto chosen = std::ranges::find_if(candidates, [&](Value* candidate) {
      return isVisible(candidate, *plan_.position) &&
             std::ranges::all_of(exchanges_, [&](const Op* op) { return facts_.lanes.agreeOn(candidate, *op); });
    });
    if (chosen == candidates.end()) return false;
    plan_.maximum = *chosen;
    return true;
  }

  const Facts& facts_;
  const Maxima& maxima_;
  StandIn plan_;
  ValueSet sums_;  ///< They have a running maximum, or have just been given the final one.
  Values pending_, data_;
  std::vector<Op*> unplaced_;
  std::vector<const Op*> exchanges_;
  const Region* region_ = nullptr;
  std::unordered_map<const Op*, size_t> places_;
  bool isViable_ = true, hasGuards_ = false, hasHiddenFactors_ = false, areTermsBelow_ = true;
};

}  // namespace

std::vector<StandIn> planStandIns(const Region& kernel, const Addresses& addresses, const Maxima& maxima,
                                  const Lanes& lanes, const Proof& proof, const DerivativeFlow& flow) {
  constexpr unsigned kMostTries = 64;
  Facts facts{kernel, addresses, maxima, lanes, proof, flow};
  ValueSet named, taken;
  for (const auto& [use, consumer] : flow.edges())
    if (const Weight& weight = proof.weightOf(use.value()); weight.is(Factor) && weight.rates.size() == 1)
      named.insert(weight.rates.begin()->first);

  std::vector<StandIn> plans;
  unsigned tries = 0;
  for (Value* final : facts.allMaxima | std::views::reverse) {
    if (!named.contains(final) || taken.contains(final) || ++tries > kMostTries) continue;
    std::optional<StandIn> plan = Planner(facts, final).run();
    if (!plan || std::ranges::any_of(plan->replaced, [&](const Value* value) { return taken.contains(value); }))
      continue;
    taken.insert(plan->replaced.begin(), plan->replaced.end());
    plans.push_back(std::move(*plan));
  }
  return plans;
}

}  // namespace unweave::autodiff
