// The difference of a switch's operands is opened up step by step, always at its latest term, so that two switches on
// one value pass through the same form:
//
//   fmax(x, c)               x - c
//   fabs(2 * (c - x))        2 * (c - x)  =>  c - x  =>  x - c, with scale -2
//   fmin(expm1(x - c), 0)    expm1(x - c)  =>  x - c
#include "autodiff/kinks/Switches.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/MathReference.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

constexpr size_t kMostTies = 24, kMostTerms = 6, kMostTermsInClamp = 3, kMostConditions = 3;
constexpr size_t kNone = -1;

using Terms = std::vector<AffineForm::Term>;

/// What a value is a sum of multiples of. Empty if it is no such sum.
Terms termsOf(const Value* value) {
  const Op* op = value->op();
  if (!op || op->operands().empty()) return {};
  Value *x = op->operand(0), *y = op->operand(op->operands().size() > 1);
  switch (op->opcode()) {
    case FloatCast: return {{x, 1}};
    case FNeg: return {{x, -1}};
    case FAdd: return {{x, 1}, {y, 1}};
    case FSub: return {{x, 1}, {y, -1}};
    case FDiv: return y->isConstant() ? Terms{{x, 1 / y->asFloat()}} : Terms{};
    case FMul:
    case Fma: {
      if (x->isConstant()) std::swap(x, y);
      if (!y->isConstant()) return {};
      return op->is(Fma) ? Terms{{x, y->asFloat()}, {op->operand(2), 1}} : Terms{{x, y->asFloat()}};
    }
    default: return {};
  }
}

/// Finds the ties of one switch. Each but the first is opened up from a parent.
class Opener {
 public:
  Opener(const Switch& at, const Numbering& numbering) : numbering_(numbering) {
    keep(with({at}, {{at.left, 1}, {at.right, -1}}), kNone);
    for (size_t i = 0; i < ties.size() && ties.size() < kMostTies; ++i) open(i);
  }

  std::vector<Tie> ties;
  std::vector<size_t> parents;

 private:
  Tie with(Tie tie, const Terms& terms, double factor = 1) const {
    for (auto [value, multiple] : terms) {
      if (value->isLiteral()) {
        tie.form.constant += factor * multiple * value->asFloat();
        continue;
      }
      auto term = tie.form.terms.try_emplace(numbering_.of(value), AffineForm::Term{value, 0}).first;
      term->second.factor += factor * multiple;
      if (term->second.factor == 0) tie.form.terms.erase(term);
    }
    return tie;
  }

  Tie replacing(Tie tie, size_t number, const Terms& terms) const {
    double factor = tie.form.terms.extract(number).mapped().factor;
    return with(std::move(tie), terms, factor);
  }

  void keep(Tie tie, size_t parent) {
    AffineForm& form = tie.form;
    if (form.terms.empty() || form.terms.size() > kMostTerms || tie.conditions.size() > kMostConditions) return;
    double leading = form.terms.begin()->second.factor;
    tie.scale *= leading;
    form.constant /= leading;
    for (auto& [number, term] : form.terms) term.factor /= leading;
    auto isFinite = [](const auto& entry) { return std::isfinite(entry.second.factor); };
    if (!std::isfinite(form.constant) || !std::ranges::all_of(form.terms, isFinite)) return;
    ties.push_back(std::move(tie));
    parents.push_back(parent);
  }

  void open(size_t parent) {
    const Tie tie = ties[parent];
    for (const auto& [number, term] : std::views::reverse(tie.form.terms))
      if (Terms terms = termsOf(term.value); !terms.empty()) return keep(replacing(tie, number, terms), parent);
    for (const auto& [number, term] : tie.form.terms) {
      const Op* op = term.value->op();
      if (!op) continue;
      if (op->is(FAbs) || op->is(FMax) || op->is(FMin)) {
        if (tie.form.terms.size() <= kMostTermsInClamp) openArms(tie, *op, parent);
      } else if (tie.form.terms.size() == 1 && (op->is(FMul) || op->is(FDiv))) {
        if (tie.form.constant == 0 && op->operand(0) != op->operand(1)) openFactors(tie, *op, parent);
      } else if (tie.form.terms.size() == 1 && op->has(trait::Library) && op->info().shape == Shape::FloatUnary) {
        openFunction(tie, *op, parent);
      }
    }
  }

  /// As in a clamp, whose second kink is on x too. That is no use if it ties just where the first one does.
  void openArms(const Tie& tie, const Op& op, size_t parent) {
    size_t number = numbering_.of(op.result());
    Value* x = op.operand(0);
    Value* y = op.is(FAbs) ? op.function().number(x->type(), 0) : op.operand(1);
    auto vanishes = [&](Value* arm) {
      AffineForm form = replacing(tie, number, {{arm, 1}}).form;
      return form.terms.empty() && form.constant == 0;
    };
    if (vanishes(x) || vanishes(y)) return;
    for (bool isFirst : {true, false}) {
      AffineForm::Term arm = isFirst       ? AffineForm::Term{x, 1}
                             : op.is(FAbs) ? AffineForm::Term{x, -1}
                                           : AffineForm::Term{y, 1};
      Tie opened = replacing(tie, number, {arm});
      opened.conditions.push_back(isFirst == op.is(FMin) ? Tie::Condition{FLt, x, y} : Tie::Condition{FLt, y, x});
      keep(std::move(opened), parent);
    }
  }

  void openFactors(const Tie& tie, const Op& op, size_t parent) {
    for (unsigned side = 0; side < (op.is(FMul) ? 2 : 1); ++side) {
      Value* x = op.operand(side);
      Tie opened = replacing(tie, numbering_.of(op.result()), {{x, 1}});
      opened.factors.push_back(op.operand(1 - side));
      opened.conditions.push_back({FEq, x, op.function().number(x->type(), 0)});
      keep(std::move(opened), parent);
    }
  }

  /// The functions of the library take exact values at 0 and 1, and hardly anywhere else.
  void openFunction(const Tie& tie, const Op& op, size_t parent) {
    constexpr double kNearby = 1e-3;
    auto at = [&](double x) { return referenceMath(op.opcode(), x, 0) + tie.form.constant; };
    for (double root : {0, 1}) {
      if (at(root) != 0 || !(at(root - kNearby) * at(root + kNearby) < 0) || op.is(Logb)) continue;
      Value *x = op.operand(0), *point = op.function().number(x->type(), root);
      Tie opened = tie;
      opened.form = {};
      opened.isCurved = true;
      opened.conditions.push_back({FEq, x, point});
      keep(with(std::move(opened), {{x, 1}, {point, -1}}, at(root + kNearby) > 0 ? 1 : -1), parent);
    }
  }

  const Numbering& numbering_;
};

/// Forms that differ only by the rounding of their normalisation get the same key.
std::vector<double> keyOf(const AffineForm& form) {
  auto rounded = [](double number) {
    constexpr int kBits = 40;
    int exponent;
    double fraction = std::frexp(number, &exponent);
    return std::ldexp(std::round(std::ldexp(fraction, kBits)), exponent - kBits);
  };
  std::vector<double> key = {rounded(form.constant)};
  for (const auto& [number, term] : form.terms)
    key.insert(key.end(), {static_cast<double>(number), rounded(term.factor)});
  return key;
}

/// Of a maximum or a minimum, which may be written as a select. Otherwise nothing.
std::optional<bool> isMaximum(const Op& op) {
  if (op.is(FMax) || op.is(FMin)) return op.is(FMax);
  if (!op.is(Select)) return std::nullopt;
  const Value *condition = op.operand(0), *ifTrue = op.operand(1), *ifFalse = op.operand(2);
  for (; condition->definedBy(Not); condition = condition->op()->operand(0)) std::swap(ifTrue, ifFalse);
  const Op* order = condition->op();
  if (!order || !(order->is(FLt) || order->is(FLe))) return std::nullopt;
  for (bool isMax : {true, false})
    if (order->operand(isMax) == ifTrue && order->operand(!isMax) == ifFalse) return isMax;
  return std::nullopt;
}

/// `fmax(m, s) > m` and `fmax(m, s) != m` switch as `s > m` does.
std::optional<Switch> switchBehindExtremum(Op& comparison) {
  bool asksIfMoved = comparison.is(FLt) || comparison.is(FNe);
  for (bool isSecond : {false, true}) {
    const Op* extremum = comparison.operand(isSecond)->op();
    std::optional<bool> isMax = extremum ? isMaximum(*extremum) : std::nullopt;
    // The other way round, an ordering always has the same answer.
    if (!isMax || (!comparison.has(trait::Commutative) && (*isMax == isSecond) != asksIfMoved)) continue;
    Value *old = extremum->operand(extremum->is(Select)), *rival = extremum->operands().back();
    if (rival == comparison.operand(!isSecond)) std::swap(old, rival);
    if (old != comparison.operand(!isSecond)) continue;
    return *isMax == asksIfMoved ? Switch{&comparison, rival, old} : Switch{&comparison, old, rival};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Switch> switchesOf(Op& op) {
  auto atZero = [&](Value* x, bool isSign) { return Switch{&op, x, op.function().number(x->type(), 0), isSign}; };
  if (op.info().shape == Shape::FloatCompare)
    if (std::optional<Switch> behind = switchBehindExtremum(op)) return {*behind};
  switch (op.opcode()) {
    case FLt:
    case FLe: return {{&op, op.operand(1), op.operand(0)}};
    case FMax:
    case FMin: return {{&op, op.operand(0), op.operand(1)}};
    case FAbs: return {atZero(op.operand(0), false)};
    case CopySign: return {atZero(op.operand(0), false), atZero(op.operand(1), true)};
    default: return {};
  }
}

std::vector<Group> groupByTie(const std::vector<Switch>& switches, const Numbering& numbering) {
  struct Member {
    size_t opener, tie;
  };
  std::vector<Opener> openers;
  std::map<std::vector<double>, std::vector<Member>> byForm;
  for (const Switch& at : switches) {
    const Opener& opener = openers.emplace_back(at, numbering);
    for (size_t i = 0; i < opener.ties.size(); ++i) {
      std::vector<Member>& members = byForm[keyOf(opener.ties[i].form)];
      if (members.empty() || members.back().opener != openers.size() - 1) members.push_back({openers.size() - 1, i});
    }
  }

  // A group whose members have all met before they were opened further says nothing new.
  auto isOpenedFrom = [&](const std::vector<Member>& members, const std::vector<Member>& earlier) {
    return std::ranges::all_of(members, [&](Member member) {
      auto same = std::ranges::lower_bound(earlier, member.opener, {}, &Member::opener);
      return same != earlier.end() && same->opener == member.opener && same->tie < member.tie;
    });
  };
  std::vector<Group> groups;
  for (const auto& [key, members] : byForm) {
    const Opener& first = openers[members[0].opener];
    bool isNew = true;
    for (size_t i = first.parents[members[0].tie]; i != kNone && isNew; i = first.parents[i])
      isNew = !isOpenedFrom(members, byForm.at(keyOf(first.ties[i].form)));
    if (!isNew) continue;
    Group& group = groups.emplace_back();
    for (Member member : members) group.push_back(openers[member.opener].ties[member.tie]);
  }
  std::ranges::sort(groups, {}, [](const Group& group) { return group[0].form.terms.rbegin()->first; });
  return groups;
}

}  // namespace unweave::autodiff
