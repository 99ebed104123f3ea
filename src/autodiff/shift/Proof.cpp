// Weights flow forward through the kernel, as units do through a formula. Each maximum is free to move by itself, in
// every thread and every iteration, so a weight may only name a maximum where that is in sight. Wherever a sum moves
// on, its maximum must move with it, and then goes by its new name:
//
//   loop (%m, %s)                     %s has the factor exp(-m)
//     %top = fmax %m, %x
//     %next = %s * exp(%m - %top) + exp(%x - %top)        both terms have exp(-top)
//     yield %top, %next               which the next iteration calls exp(-m)
//
// The same goes for branches, selects, shuffles and shared memory. A weight that cannot be named is lost, and blames
// its maxima. If it reaches an output they become ordinary values, and the proof starts again.
//
// Conditions have no slope, so they may look at anything.
#include "autodiff/shift/Proof.h"

#include <algorithm>

#include <utility>
#include "analysis/control/Groups.h"
#include "analysis/control/Moves.h"
#include "autodiff/shift/Contents.h"
#include "autodiff/shift/Pairs.h"
#include "autodiff/shift/Rescalings.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;
using enum Weight::Kind;

namespace {

constexpr unsigned kMostAttempts = 8, kFreeGuesses = 3, kMostGuesses = 8;
constexpr int64_t kMostSteps = 400'000;

/// Where two ways meet: the arms of a branch or a select, or the entry of a loop and the end of its body.
struct Meeting {
  /// A maximum that is chosen there.
  struct Choice {
    Value* chosen;
    std::array<Value*, 2> from;
  };

  std::vector<Choice> choices;
  std::vector<const Region*> left;  ///< What goes out of sight.
  std::optional<EmptinessTest> test;
};

class Prover {
 public:
  Prover(const Region& kernel, const Addresses& addresses, Maxima& maxima, const Lanes& lanes)
      : kernel_(kernel),
        addresses_(addresses),
        maxima_(maxima),
        lanes_(lanes),
        sections_(kernel, addresses),
        pairs_(kernel, addresses, maxima, lanes) {}

  std::optional<Proof> run(const Values& outputs) {
    for (unsigned attempt = 0; attempt < kMostAttempts; ++attempt) {
      proof_ = {};
      size_t pairs = pairs_.size();
      Contents contents(sections_, lanes_, addresses_);
      visit(kernel_, contents);
      if (steps_ > kMostSteps) break;
      if (pairs_.size() != pairs) continue;
      Weight left = Plain;
      for (const Value* output : outputs) left = either(left, contents.leftIn(output));
      if (left.isPlain()) return std::move(proof_);
      Values blamed;
      for (const auto& [maximum, rate] : left.rates) blamed.push_back(maximum);
      if (!maxima_.remove(blamed)) break;
    }
    return std::nullopt;
  }

 private:
  const Weight& of(const Value* value) const { return proof_.weightOf(value); }

  void set(Value* value, const Weight& weight) {
    if (maxima_.contains(value))
      proof_.weights[value] = Weight::ofMaximum(maxima_.rootOf(value));
    else if (weight.is(Plain))
      proof_.weights.erase(value);
    else
      proof_.weights[value] = weight;
  }

  void visit(const Region& region, Contents& contents) {
    for (Op* op : region.ops())
      if (++steps_ <= kMostSteps) visit(*op, contents);
  }

  void visit(Op& op, Contents& contents) {
    if (op.is(If)) return visitBranch(op, contents);
    if (op.is(Loop)) return visitLoop(op, contents);
    if (op.is(Store)) return contents.write(op, stored(op));
    if (op.isAtomic()) {
      const Weight& term = of(op.operand(op.is(AtomicCas) ? 2 : 1));
      bool isSum = op.is(AtomicAdd) && isFloat(op.result()->type()) && !term.is(Offset);
      Weight old = contents.read(op);
      set(op.result(), old.lost());
      return contents.write(
          op, isSum ? either(term, old.is(Offset) ? old.lost() : Unset) : either(term.lost(), old.lost()));
    }
    if (op.numResults() == 1) set(op.result(), maxima_.contains(op.result()) ? Plain : computed(op, contents));
  }

  Weight computed(Op& op, const Contents& contents) {
    if (op.is(Load)) return loaded(op, contents);
    if (op.is(Select)) return joinAt(meetingAt(op), {Use{&op, 1}, Use{&op, 2}});
    if (op.info().shape == Shape::Shuffle) return shuffled(op);
    if (op.is(Surrogate)) {
      // A factor changes a derivative in proportion to the value, so both operands must have the same one.
      const Weight& weight = of(op.operand(1));
      const Op* second = op.operand(1)->op();
      bool areEqual = op.hasFlag(flag::Restated) || (second && analysis::isGroupOp(*second));
      return weight.is(Offset) || areEqual ? weight : weight.lost();
    }
    if ((op.is(ReduceAdd) || op.is(ScanAdd)) && !of(op.operand(2)).is(Offset))
      return of(op.operand(2)).without([&](Value* value) { return !lanes_.agreeOn(value, op); });
    std::vector<Weight> operands;
    Weight any = Plain;
    for (const Value* operand : op.operands()) any = either(any, operands.emplace_back(of(operand)).lost());
    return op.isPure() ? weightOfResult(op, operands) : any;
  }

  Weight shuffled(const Op& op) const {
    const Weight& weight = of(op.operand(1));
    if (weight.isPlain() || weight.is(Lost)) return weight;
    if (op.hasFlag(flag::Transposed)) return weight.lost();
    auto differs = [&](Value* value) { return !lanes_.agreeOn(value, op); };
    Weight::Rates rates;
    for (const auto& [maximum, rate] : weight.rates) {
      Value* theirs = shuffledAlong(op, maximum);
      if (!theirs && !differs(maximum)) theirs = maximum;
      if (!theirs || std::ranges::any_of(rate.symbols(), differs)) return Weight::ofMaximum(maximum).lost();
      rates[theirs] = rate;
    }
    return {weight.kind, std::move(rates)};
  }

  /// What a shuffle between the same lanes makes of a maximum, or null.
  Value* shuffledAlong(const Op& shuffle, const Value* root) const {
    for (const Op& op : shuffle.parent()) {
      auto isSame = [&](size_t operand) { return op.operand(operand) == shuffle.operand(operand); };
      if (op.is(shuffle.opcode()) && !op.hasFlag(flag::Transposed) && isSame(0) && isSame(2) && isSame(3) &&
          maxima_.contains(op.result()) && maxima_.rootOf(op.operand(1)) == root)
        return op.result();
    }
    return nullptr;
  }

  Weight stored(Op& store) {
    Use use{&store, 1};
    proof_.hiddenFactors.erase(use);
    Weight weight = of(use.value());
    if (weight.is(Factor) && weight.rates.size() == 1)
      pairs_.discover(store, weight.rates.begin()->first, weight.rates.begin()->second);
    const Pairs::Pair* pair = weight.is(Plain) || weight.is(Factor) ? pairs_.of(store) : nullptr;
    Value* maximum = pair ? pairs_.storedWith(store, *pair) : nullptr;
    if (!maximum) return weight;
    Weight::Rates rest = weight.rates;
    std::vector<HiddenFactor> hidden;
    if (!takeOut(rest, maximum, pair->rate, &store, hidden) || !rest.empty()) return weight;
    if (!hidden.empty()) proof_.hiddenFactors[use] = hidden;
    return {Factor, {{pair->placeholder, pair->rate}}};
  }

  Weight loaded(Op& load, const Contents& contents) {
    Weight weight = contents.read(load);
    auto isPlaceholder = [](const auto& entry) { return entry.first->type() == Type::Ptr; };
    if (weight.is(Lost) || std::ranges::none_of(weight.rates, isPlaceholder)) return weight;
    const Pairs::Pair* pair = pairs_.of(load);
    Value* maximum = pair ? pairs_.loadedWith(load, *pair) : nullptr;
    if (!maximum) return weight.lost();
    set(maximum, Plain);
    return {Factor, {{maxima_.rootOf(maximum), pair->rate}}};
  }

  /// Takes the factor exp(rate * from) out of `rates`. `place` is where a hidden factor could go, or null.
  bool takeOut(Weight::Rates& rates, Value* from, const Polynomial& rate, const Op* place,
               std::vector<HiddenFactor>& hidden) const {
    if (maxima_.contains(from)) {
      rates = addScaled(rates, {{maxima_.rootOf(from), rate}}, -1);
      return true;
    }
    Values needed = rate.symbols();
    needed.push_back(from);
    if (!place || !isFloat(from->type()) || of(from).kind > Offset ||
        !std::ranges::all_of(needed, [&](const Value* value) { return isVisible(value, *place); }))
      return false;
    rates = addScaled(rates, of(from).rates, rate * -1);
    hidden.push_back({from, rate});
    return true;
  }

  void addChoices(Meeting& meeting, const Values& values) const {
    for (Value* value : values) {
      if (!maxima_.contains(value) || maxima_.originalOf(value)) continue;
      Values from = analysis::choicesOf(value);
      meeting.choices.push_back({value, {from[0], from[1]}});
    }
  }

  /// Of a branch or a select, and all the others on its condition.
  Meeting meetingAt(const Op& op) const {
    Meeting meeting{.test = maxima_.asEmptinessTest(op.operand(0))};
    for (const auto& arm : op.regions()) meeting.left.push_back(arm.get());
    addChoices(meeting, op.results());
    for (const Op* user : op.operand(0)->users())
      if (user != &op && (user->is(If) || user->is(Select)) && user->operand(0) == op.operand(0) &&
          user->parent().encloses(&op.parent()))
        addChoices(meeting, user->results());
    return meeting;
  }

  Weight joinAt(const Meeting& meeting, const std::array<Use, 2>& uses) {
    for (Use use : uses) proof_.hiddenFactors.erase(use);
    return join(meeting, {of(uses[0].value()), of(uses[1].value())}, &uses);
  }

  Contents::Join joinerAt(const Meeting& meeting) {
    return [this, &meeting](const Weight& a, const Weight& b) { return join(meeting, {a, b}, nullptr); };
  }

  Weight join(const Meeting& meeting, std::array<Weight, 2> sides, const std::array<Use, 2>* uses) {
    Weight weight = rename(meeting, sides, uses);
    if (!weight.is(Lost) || !meeting.test || sides[0].is(Lost) || sides[1].is(Lost)) return weight;
    auto whenEmpty = [&](const Weight& side) { return Weight(side.kind, ratesWhenEmpty(side.rates, *meeting.test)); };
    Weight a = whenEmpty(sides[0]), b = whenEmpty(sides[1]);
    if (a != b && !(a.isPlain() && b.isPlain())) return weight;
    sides[meeting.test->emptySide] = Unset;
    return rename(meeting, sides, uses);
  }

  /// An infinite maximum does not move, and does not change another.
  Weight::Rates ratesWhenEmpty(const Weight::Rates& rates, const EmptinessTest& test) const {
    auto isEmpty = [&](Value* maximum) { return maxima_.isBeyond(test.maximum, maximum, test.direction); };
    Weight::Rates rest;
    for (const auto& [maximum, rate] : rates) {
      if (isEmpty(maximum)) continue;
      Values others;
      if (maximum->op() && directionOf(*maximum->op()) == test.direction) others = maxima_.sourcesOf(maximum);
      bool isOther = std::erase_if(others, isEmpty) == 1 && others.size() == 1 && maxima_.contains(others[0]);
      rest = addScaled(rest, {{isOther ? maxima_.rootOf(others[0]) : maximum, rate}}, 1);
    }
    return rest;
  }

  /// Accounts for the difference between two weights by the maxima that are chosen along with them.
  Weight rename(const Meeting& meeting, std::array<Weight, 2> sides, const std::array<Use, 2>* uses) {
    Weight::Kind kind = std::max(sides[0].kind, sides[1].kind);
    if (kind <= Plain || kind == Lost || (kind == Factor && (sides[0].is(Offset) || sides[1].is(Offset))))
      return either(sides[0], sides[1]);
    auto isFree = [&](unsigned side) { return sides[side].is(Unset) || (sides[side].is(Zero) && kind == Factor); };
    std::array<Weight::Rates, 2> rest = {sides[0].rates, sides[1].rates};
    std::array<std::vector<HiddenFactor>, 2> hidden;
    Weight::Rates renamed;
    for (const Meeting::Choice& choice : meeting.choices) {
      Polynomial rate;
      for (unsigned side = 0; side < 2 && rate.isZero(); ++side) {
        if (isFree(side) || !maxima_.contains(choice.from[side])) continue;
        Value* root = maxima_.rootOf(choice.from[side]);
        auto rateOn = [&](unsigned way) { return rest[way].contains(root) ? rest[way].at(root) : Polynomial(); };
        rate = rateOn(side) - rateOn(1 - side);
      }
      if (rate.isZero()) continue;
      for (unsigned side : {0, 1}) {
        const Op* place = uses && kind == Factor ? (*uses)[side].op : nullptr;
        if (!isFree(side) && !takeOut(rest[side], choice.from[side], rate, place, hidden[side]))
          return either(sides[0].lost(), sides[1].lost());
      }
      renamed[choice.chosen] = rate;
    }

    auto isLeft = [&](const Value* value) {
      return std::ranges::any_of(meeting.left, [&](const Region* region) { return region->defines(value); });
    };
    Weight common = either(isFree(0) ? Unset : Weight(kind, rest[0]), isFree(1) ? Unset : Weight(kind, rest[1]));
    common = common.without(isLeft);
    if (common.is(Lost)) return common;
    Weight weight =
        Weight(kind, renamed).without([&](Value* value) { return isLeft(value) && !renamed.contains(value); });
    if (weight.is(Lost)) return weight;
    for (unsigned side : {0, 1})
      if (!hidden[side].empty()) proof_.hiddenFactors[(*uses)[side]] = hidden[side];
    return {kind, addScaled(common.rates, renamed, 1)};
  }

  void visitBranch(Op& branch, Contents& contents) {
    Contents otherwise = contents;
    visit(branch.region(0), contents);
    visit(branch.region(1), otherwise);
    Meeting meeting = meetingAt(branch);
    contents = Contents::after(branch, contents, otherwise, joinerAt(meeting));
    for (Value* result : branch.results()) {
      std::array uses = {Use{&branch.region(0).yield(), result->index()},
                         Use{&branch.region(1).yield(), result->index()}};
      set(result, maxima_.contains(result) ? Plain : joinAt(meeting, uses));
    }
  }

  /// Guesses the weights at the start of an iteration until the body confirms them. Beside a maximum the first guess is
  /// Zero, so that the new terms of a sum show its factor.
  void visitLoop(Op& loop, Contents& contents) {
    const Region& body = loop.region();
    Meeting meeting{.left = {&body}};
    addChoices(meeting, body.arguments());
    for (Value* argument : body.arguments()) {
      bool mayBeSum = !meeting.choices.empty() && isFloat(argument->type());
      set(argument, mayBeSum ? Zero : of(Carried{loop, argument->index()}.initial()));
    }
    Contents atStart = contents, atEnd = contents;
    for (unsigned guess = 0; steps_ <= kMostSteps; ++guess) {
      if (guess == kMostGuesses) steps_ = kMostSteps;
      atEnd = atStart;
      visit(body, atEnd);
      Contents next = Contents::around(loop, contents, atEnd, joinerAt(meeting));
      if (guess >= kFreeGuesses) next.widen(atStart);
      bool isConfirmed = std::exchange(atStart, next) == next;
      std::vector<std::pair<Value*, Weight>> changes;
      for (Value* argument : body.arguments()) {
        if (maxima_.contains(argument)) continue;
        unsigned operand = argument->index() + 1;
        Weight weight = joinAt(meeting, {Use{&loop, operand}, Use{&body.yield(), operand}});
        if (guess >= kFreeGuesses) weight = either(of(argument), weight);
        if (weight != of(argument)) changes.emplace_back(argument, weight);
      }
      for (const auto& [argument, weight] : changes) set(argument, weight);
      if (isConfirmed && changes.empty()) break;
    }

    auto leave = [&](const Weight& weight) {
      if (weight.isPlain() || weight.is(Lost)) return weight;
      Weight::Rates rates;
      for (const auto& [maximum, rate] : weight.rates)
        rates[maximum->region() == &body && maximum->isArgument() ? loop.result(maximum->index()) : maximum] = rate;
      return Weight(weight.kind, std::move(rates)).without([&](const Value* value) { return body.defines(value); });
    };
    for (Value* result : loop.results()) set(result, leave(of(body.argument(result->index()))));
    contents = atStart;
    contents.leave(loop, atEnd, leave);
  }

  const Region& kernel_;
  const Addresses& addresses_;
  Maxima& maxima_;
  const Lanes& lanes_;
  Sections sections_;
  Pairs pairs_;
  Proof proof_;
  int64_t steps_ = 0;
};

}  // namespace

const Weight& Proof::weightOf(const Value* value) const {
  static const Weight unset(Unset), zero(Zero), plain(Plain);
  if (value->isLiteral()) return value->isUndefined() ? unset : value->is(0) && isFloat(value->type()) ? zero : plain;
  auto found = weights.find(value);
  return found == weights.end() ? plain : found->second;
}

std::optional<Proof> proveCancellation(const Region& kernel, const Addresses& addresses, const Values& outputs,
                                       Maxima& maxima, const Lanes& lanes) {
  return Prover(kernel, addresses, maxima, lanes).run(outputs);
}

}  // namespace unweave::autodiff
