// Each kink's own rule favours one side, so kinks that cancel in the value need not cancel in the slope: at 0,
// fmax(x, 0) - fmax(-x, 0) would be flat. Each of them therefore takes its derivative at the tie from the mean of its
// continuations from the two sides:
//
//   y = fmax(x, 0)     =>     y = surrogate(fmax(x, 0), x == 0 ? (x + 0) / 2 : fmax(x, 0))
//
// A continuation goes through all the switches on the way, so kinks inside one another are right too, as in
// copysign(log1p(fabs(x)), x).
//
// One side alone is just as exact where the function is smooth. All take the same one if a branch that cannot be run
// for nothing has chosen it, or if a second derivative would multiply mean slopes, whose product is not the mean of the
// products.
//
// A maximum also follows a comparison that decides more, as in `if (x > m) { m = x; j = k; }`, since what is computed
// from j counts on m being that very element. The two lanes of a butterfly would each keep their own, and so disagree
// about the slope of one maximum. There the upper lane takes the side of the lower, which is its own other side.
#include "autodiff/kinks/Kinks.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "autodiff/Rules.h"
#include "autodiff/kinks/Continuation.h"
#include "autodiff/kinks/Decisions.h"
#include "autodiff/kinks/Reach.h"
#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

/// The side whose slope a switch takes at a tie, as the sign of left - right.
enum Side : int8_t { Below = -1, Both = 0, Above = 1, OfZerosSign = 2 };

/// A value that stays continuous where a switch ties.
struct Kink {
  const Tie* tie;
  Value* value;  ///< Null for a branch whose arms store, and for a decision.
  Side side;
  bool isBent = false;  ///< Otherwise it may still join two formulas that have kinks inside.
  const Op* branch = nullptr;
  Reach reach;
  std::vector<Guard> guards;
  bool isRigid = false;        ///< Its other side cannot be computed.
  bool cancelsItself = false;  ///< As in fabs(x) * fabs(x). That matters only to a second derivative.
  /// If there are any, the value is continuous only if these loops make it so, as in copysign(series(fabs(x)), x).
  std::vector<const Value*> loopResults;
  const Op* butterfly = nullptr;  ///< The shuffle by which two lanes take this decision, each from its own end.

  /// Whether it stands for all else that a comparison decides.
  bool isDecision() const { return !value && !branch; }

  /// Whether the kinks that it meets must take its side.
  bool setsSide() const { return isRigid || !loopResults.empty(); }

  /// As the sign of the form.
  int sideOfForm() const { return tie->scale > 0 ? side : -side; }

  bool contains(const Kink& inner) const {
    auto isReached = [&](const Value* result) { return inner.reach.values.contains(result); };
    if (!loopResults.empty()) return inner.isBent && std::ranges::any_of(loopResults, isReached);
    if (value) return inner.reach.values.contains(value) && (inner.isBent || inner.value == value);
    auto storesIt = [&](const auto& arm) {
      return std::ranges::any_of(inner.reach.writes, [&](const Op* write) { return arm->encloses(&write->parent()); });
    };
    return inner.isBent && branch && std::ranges::all_of(branch->regions(), storesIt);
  }
};

Side sideOf(const Switch& at, const Value* value) {
  auto ofExtremum = [](const Value* ifAbove, const Value* ifBelow) {
    return ifAbove->isConstant() ? Above : ifBelow->isConstant() ? Below : Both;
  };
  if (at.op->is(FMax)) return ofExtremum(at.left, at.right);
  if (at.op->is(FMin)) return ofExtremum(at.right, at.left);
  if (!at.isComparison()) return at.isSign ? OfZerosSign : Both;
  const Op* choice = value ? value->definedBy(Select) : nullptr;
  if (choice && choice->operand(0) == at.op->result() && isExtremum(*choice))
    return ofExtremum(choice->operand(1), choice->operand(2));
  return at.op->is(FLe) || at.op->is(FEq) ? Above : Below;
}

/// Finds the kinks of one tie.
class Finder {
 public:
  Finder(const Tie& tie, const Numbering& numbering, std::vector<Kink>& kinks)
      : tie_(tie), probe_(tie.form, numbering), kinks_(kinks) {}

  void run(bool isForSecondOrder) {
    size_t first = kinks_.size();
    Value* result = tie_.at.op->result();
    tie_.at.isComparison() || tie_.at.isSign ? follow(result, 0) : add(result, true);
    for (Kink& kink : std::span(kinks_).subspan(first))
      kink.cancelsItself = isForSecondOrder && kink.side == Both && kink.isBent && endsSmoothly(kink.reach);
  }

 private:
  bool endsSmoothly(const Reach& reach) {
    auto ends = [](const Op* user) { return user->is(Yield) ? !user->parentOp()->is(If) : !user->isPure(); };
    return !reach.goesFurther && std::ranges::all_of(reach.values, [&](const Value* value) {
      return std::ranges::none_of(value->users(), ends) || probe_.behaviourOf(value) == Probe::Behaviour::Smooth;
    });
  }

  void follow(Value* value, unsigned depth, bool isPastLoop = false) {
    if (depth > kLongestStep || !seen_.insert(value).second) return;
    if (isFloat(value->type())) {
      Probe::Behaviour behaviour = probe_.behaviourOf(value);
      if (behaviour == Probe::Behaviour::Steep) return;
      if (behaviour != Probe::Behaviour::Jumps) return add(value, behaviour == Probe::Behaviour::Bent);
      if (!probe_.loopResults().empty() && !std::exchange(isPastLoop, true))
        kinks_.push_back(
            {.tie = &tie_, .value = value, .side = sideOf(tie_.at, nullptr), .loopResults = probe_.loopResults()});
    }
    for (Op* user : value->users()) {
      if (user->is(If) && tie_.at.isComparison()) addBranch(*user, depth == 0);
      if (user->is(If) || user->isPure())
        for (Value* result : user->results()) follow(result, depth + 1, isPastLoop);
    }
  }

  /// Whether a write leaves its element as it was at the tie, but with another slope, as `sum[k] *= exp(m - s)` does.
  bool bendsMemory(const Op& write) {
    if (!(write.is(Store) || write.is(AtomicAdd)) || !isFloat(write.operand(1)->type())) return false;
    const Value* value = write.operand(1);
    if (write.is(AtomicAdd)) return probe_.crosses(value, nullptr);
    return std::ranges::any_of(write.operand(0)->users(), [&](const Op* other) {
      const Value* old = other->is(Load) ? other->result() : other->is(Store) ? other->operand(1) : nullptr;
      return old && old->type() == value->type() && probe_.crosses(value, old);
    });
  }

  /// `isDirect` says that the switch alone is its condition.
  void addBranch(const Op& branch, bool isDirect) {
    bool isBent = std::ranges::any_of(branch.regions(), [&](const auto& arm) {
      return !collect(*arm, [&](const Op& op) { return bendsMemory(op); }).empty();
    });
    if (!isBent && !isDirect) return;
    kinks_.push_back(
        {&tie_, nullptr, sideOf(tie_.at, nullptr), isBent, &branch, {}, guardsOf(branch.operand(0)), true});
  }

  /// A kink that keeps a root's infinite slope out of the derivative stays as it is.
  void add(Value* value, bool isBent) {
    Reach reach = reachOf(value);
    auto isSteep = [&](const Op* user) {
      bool isRoot = user->is(Sqrt) || user->is(Cbrt) ||
                    (user->is(Pow) && !(user->operand(1)->isConstant() && user->operand(1)->asFloat() >= 1));
      return isRoot && probe_.vanishes(user->operand(0));
    };
    if ((reach.writes.empty() && !reach.goesFurther) || std::ranges::any_of(reach.users, isSteep)) return;
    kinks_.push_back({&tie_, value, sideOf(tie_.at, value), isBent, nullptr, std::move(reach), guardsOf(value)});
  }

  const Tie& tie_;
  Probe probe_;
  std::vector<Kink>& kinks_;
  std::unordered_set<const Value*> seen_;
};

class Settler {
 public:
  Settler(Function& function, bool isForSecondOrder)
      : pointsTo_(function), numbering_(function, pointsTo_), isForSecondOrder_(isForSecondOrder) {
    for (const Op* load : collect(function.body(), Load))
      for (const analysis::Target& target : pointsTo_.of(load->operand(0)).targets) loaded_.insert(target.object);
  }

  /// Nothing is rewritten until all the kinks are found.
  void run(const std::vector<Switch>& switches) {
    std::vector<Group> groups = groupByTie(switches, numbering_);
    std::vector<std::vector<Kink>> kinks(groups.size());
    for (size_t i = 0; i < groups.size(); ++i) {
      const Switch& first = groups[i][0].at;
      bool isAlone = groups[i].size() == 1 && (!first.isComparison() || first.op->result()->users().size() == 1);
      if (isAlone && !isForSecondOrder_) continue;
      for (const Tie& tie : groups[i]) Finder(tie, numbering_, kinks[i]).run(isForSecondOrder_);
      for (const Tie& tie : groups[i])
        if (tie.at.isComparison()) addDecision(tie, kinks[i]);
    }
    for (size_t i = 0; i < groups.size(); ++i) settle(groups[i], kinks[i]);
  }

 private:
  /// Only if the rule of a maximum or a minimum would not follow the comparison.
  void addDecision(const Tie& tie, std::vector<Kink>& kinks) const {
    Side taken = sideOf(tie.at, nullptr);
    auto strays = [&](const Kink& kink) {
      if (kink.side != Both) return kink.tie == &tie && kink.side != taken;
      return !kink.tie->at.op->is(FAbs) && !kink.tie->at.op->is(CopySign);
    };
    if (std::ranges::none_of(kinks, strays) || !decidesMore(tie, numbering_, pointsTo_)) return;
    const Op* shuffle = exchangeOf(tie.at);
    // Lanes that are not known to come in pairs can agree only on halves.
    if (shuffle && shuffle->is(ShuffleIndex)) return;
    kinks.push_back({.tie = &tie,
                     .value = nullptr,
                     .side = taken,
                     .isBent = true,
                     .guards = guardsOf(tie.at.op->result()),
                     .isRigid = true,
                     .butterfly = shuffle && shuffle->is(ShuffleXor) ? shuffle : nullptr});
  }

  /// A kink that is repeated is still a lone one.
  bool areAlike(const Kink& a, const Kink& b) const {
    auto number = [&](const Value* value) { return numbering_.of(value); };
    if (!std::ranges::equal(a.tie->factors, b.tie->factors, {}, number, number) || a.sideOfForm() != b.sideOfForm())
      return false;
    if (a.side == Both && a.tie->at.op->opcode() != b.tie->at.op->opcode()) return false;
    return a.tie->isCurved || b.tie->isCurved || std::abs(a.tie->scale) == std::abs(b.tie->scale);
  }

  bool meets(const Kink& kink, const Kink& other) const {
    auto isRuledOut = [&](Guard guard) {
      return std::ranges::count(kink.guards, Guard{guard.condition, !guard.truth});
    };
    if (areAlike(kink, other)) return &kink == &other && kink.cancelsItself;
    if (kink.contains(other) || (other.setsSide() && other.contains(kink))) return true;
    return kink.isBent && other.isBent && std::ranges::none_of(other.guards, isRuledOut);
  }

  /// Whether a second derivative could multiply the slopes of these kinks.
  bool isCurved(const std::vector<Kink>& kinks) const {
    auto varies = [&](const Value* value) {
      return std::ranges::any_of(kinks, [&](const Kink& kink) { return kink.reach.values.contains(value); });
    };
    auto curves = [&](const Op* op) {
      if (op->is(FMul) || op->is(Fma)) return varies(op->operand(0)) && varies(op->operand(1));
      return op->is(FDiv) ? varies(op->operand(1)) : op->has(trait::Library) || op->is(Sqrt);
    };
    auto isReadBack = [&](const Op* write) {
      return std::ranges::any_of(pointsTo_.of(write->operand(0)).targets,
                                 [&](const analysis::Target& target) { return loaded_.contains(target.object); });
    };
    return std::ranges::any_of(kinks, [&](const Kink& kink) {
      return kink.reach.goesFurther || std::ranges::any_of(kink.reach.users, curves) ||
             std::ranges::any_of(kink.reach.writes, isReadBack);
    });
  }

  void settle(const Group& group, std::vector<Kink>& kinks) {
    auto meetsAny = [&](const Kink& kink) {
      return std::ranges::any_of(kinks, [&](const Kink& other) { return meets(kink, other); });
    };
    const Kink* leader = nullptr;
    for (Kink& kink : kinks) {
      if (!meetsAny(kink)) continue;
      if (kink.value && kink.tie->at.isComparison())
        kink.isRigid =
            !Continuation(Builder::after(*kink.value->op()), group, *kink.tie, Above, settled_).of(kink.value);
      if (kink.setsSide() && !leader) leader = &kink;
    }
    // Where decisions take opposite sides, as in a sorting network, each leads only the kinks of its own comparison.
    auto opposes = [&](const Kink& kink) { return kink.isDecision() && kink.sideOfForm() != leader->sideOfForm(); };
    if (leader && leader->isDecision() && std::ranges::any_of(kinks, opposes)) leader = nullptr;
    int usual = isForSecondOrder_ && isCurved(kinks) ? Above : Both;
    for (const Kink& kink : kinks) {
      auto own =
          std::ranges::find_if(kinks, [&](const Kink& other) { return other.isDecision() && other.tie == kink.tie; });
      int side = leader ? leader->sideOfForm() : own != kinks.end() ? own->sideOfForm() : usual;
      const Op* butterfly = leader ? leader->butterfly : nullptr;
      // It goes with its decision already. Computed again, it would part from the decisions of other ties on its way.
      if (own != kinks.end() && kink.side == own->side && kink.sideOfForm() == side && !(butterfly && kink.isBent))
        continue;
      auto isInside = [&](const Kink& other) { return !areAlike(kink, other) && kink.contains(other); };
      bool hasMeanSlope = kink.side == Both && std::ranges::none_of(kinks, isInside);
      if (!kink.isRigid && meetsAny(kink) && !(side == Both && hasMeanSlope))
        rewrite(kink, group, kinks, side, butterfly);
    }
  }

  /// What cannot be computed at this place is taken to hold.
  static Value* emitAll(const Builder& at, const std::vector<Tie::Condition>& conditions,
                        const std::vector<Guard>& guards) {
    Continuation again(at);
    Value* all = at.boolean(true);
    auto require = [&](Value* condition) { all = all->is(1) ? condition : at.emit(And, {all, condition}); };
    for (const Tie::Condition& condition : conditions)
      if (Value* left = again.of(condition.left), *right = again.of(condition.right); left && right)
        require(at.emit(condition.comparison, {left, right}));
    for (Guard guard : guards)
      if (Value* condition = again.of(guard.condition)) require(guard.truth ? condition : at.emit(Not, {condition}));
    return all;
  }

  /// Whether this thread is at the tie, and runs into another kink there.
  Value* emitMeeting(const Builder& at, const Kink& kink, const std::vector<Kink>& kinks) const {
    Value* any = nullptr;
    for (const Kink& other : kinks) {
      if (!meets(kink, other)) continue;
      std::vector<Guard> guards = kink.contains(other) || other.contains(kink) ? std::vector<Guard>{} : other.guards;
      std::erase_if(guards, [&](Guard guard) { return std::ranges::count(kink.guards, guard) != 0; });
      Value* isMet = emitAll(at, other.tie->conditions, guards);
      any = any && !isMet->is(1) ? at.emit(Or, {any, isMet}) : isMet;
      if (any->is(1)) break;
    }
    std::vector<Tie::Condition> conditions = kink.tie->conditions;
    conditions.push_back({FEq, kink.tie->at.left, kink.tie->at.right});
    return emitAll(at, conditions, any->is(1) ? std::vector<Guard>{} : std::vector{Guard{any, true}});
  }

  void rewrite(const Kink& kink, const Group& group, const std::vector<Kink>& kinks, int side, const Op* butterfly) {
    Value* value = kink.value;
    std::vector<Op*> users = value->users();
    Builder at = Builder::after(*value->op());
    Type type = isHalf(value->type()) ? Type::F32 : value->type();
    auto cast = [&](Value* x, Type to) { return Expr(at, x->type() == to ? x : at.cast(FloatCast, x, to)); };
    // What a loop has made of the other kinks is on this side already.
    Group own = {*kink.tie};
    bool hasLoop = !kink.loopResults.empty();
    auto from = [&](int one) {
      return Continuation(at, hasLoop ? own : group, hasLoop ? own[0] : *kink.tie, one, settled_).of(value);
    };
    Value *first = from(side == Both ? Above : side), *second = side == Both ? from(Below) : first;
    if (!first || !second) return;
    Expr continued = side == Both ? 0.5 * (cast(first, type) + cast(second, type)) : cast(first, type);
    if (Value* distance = butterfly ? Continuation(at).of(butterfly->operand(2)) : nullptr) {
      Expr thread(at, at.linearIndex(ThreadIdx));
      if (Value* other = from(-side))
        continued = select(thread.apply(Xor, thread.with(distance)) < thread, cast(other, type), continued);
    }
    Expr isMet(at, emitMeeting(at, kink, kinks));
    // The branch may be there to keep a formula from this very point.
    if (kink.tie->at.isComparison()) isMet = isMet & continued.equals(continued);
    if (hasLoop) isMet = isMet & continued.equals(cast(value, type));
    Value* settled = at.emit(Surrogate, {value, at.select(isMet, cast(continued, value->type()), value)});
    settled_.insert(settled->op());
    for (Op* user : users)
      for (size_t i = 0; i < user->operands().size(); ++i)
        if (user->operand(i) == value) user->setOperand(i, settled);
  }

  analysis::PointsTo pointsTo_;
  Numbering numbering_;
  bool isForSecondOrder_;
  std::unordered_set<const Value*> loaded_;
  std::unordered_set<const Op*> settled_;
};

std::vector<Switch> switchesIn(const Function& function) {
  std::vector<Switch> all;
  walk(function.body(), [&](Op& op) { std::ranges::copy(switchesOf(op), std::back_inserter(all)); });
  return all;
}

}  // namespace

void settleKinks(Function& function, bool isForSecondOrder) {
  std::vector<Switch> switches = switchesIn(function);
  std::erase_if(switches, [](const Switch& at) { return at.op->hasFlag(flag::Settled); });
  walk(function.body(), [](Op& op) { op.attributes.flags &= ~flag::Settled; });
  if (!switches.empty()) Settler(function, isForSecondOrder).run(switches);
}

void markKinksSettled(Function& derivative) {
  for (const Switch& at : switchesIn(derivative)) at.op->attributes.flags |= flag::Settled;
}

}  // namespace unweave::autodiff
