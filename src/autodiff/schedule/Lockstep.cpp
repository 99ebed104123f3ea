// Two values are equal if the same operations make them from equal values, where the inductions of two loops in step
// are equal if they start and step alike. Integers and addresses also are if their polynomials are, which is how
//
//   for (int i = t; i < n; i += 64) x[i]       and       for (const float* p = x + t; p < x + n; p += 64) *p
//
// are seen to walk through the same elements.
#include "autodiff/schedule/Lockstep.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::autodiff::schedule {

using namespace ir;
using analysis::IndexExpr;
using enum Opcode;

namespace {

/// Protects the stack from a long chain of operations.
constexpr unsigned kDeepest = 64;
/// With no larger factors, a sum of 32-bit atoms stays far from the end of 64 bits.
constexpr int64_t kLargestFactor = 1 << 20;

Lockstep::Path pathFromCommon(const Region& place, const Region& other) {
  Lockstep::Path path;
  for (const Region* region = &place; !region->encloses(&other); region = &region->parentOp()->parent())
    path.insert(path.begin(), region);
  return path;
}

bool isLoopBody(const Region* region) { return region->parentOp()->is(Loop); }

bool isFirstArm(const Region& region) { return &region == &region.parentOp()->region(0); }

/// Replaces each counter that cannot wrap by its start and a multiple of its loop's iteration.
IndexExpr inIterations(const IndexExpr& expr, analysis::Indices& indices) {
  IndexExpr opened;
  for (const auto& [monomial, factor] : expr.terms()) {
    const Value* atom = monomial.size() == 1 ? indices.atom(monomial[0]).value : nullptr;
    auto form = atom && atom->isArgument() && isInteger(atom->type()) ? indices.open(atom) : std::nullopt;
    opened = opened + (form && form->isExact ? form->expr * factor : IndexExpr(monomial, factor));
  }
  return opened;
}

}  // namespace

Value* testThatSkips(const Op& op) {
  const Op* branch = op.parentOp();
  bool isSkipped = branch->is(If) && branch->operand(0)->definedBy(Specialize) && !isFirstArm(op.parent());
  return isSkipped ? branch->operand(0) : nullptr;
}

KernelFacts::KernelFacts(const Op& launch, const analysis::PointsTo& pointsTo, const SweepRecord& record)
    : record_(record), indices_({.isSize = [](const Value* value) { return value->isConstant(); }}) {
  // One write stands for all that go to the same bytes of one object under the same test.
  std::vector<const Op*> writes;
  for (const Op* write : collect(launch.region(), &Op::stores)) {
    const analysis::PointsToSet& address = pointsTo.of(write->operand(0));
    auto standsForIt = [&](const Op* other) {
      const analysis::PointsToSet& known = pointsTo.of(other->operand(0));
      return known.targets == address.targets && known.isUnknown == address.isUnknown &&
             accessedType(*other) == accessedType(*write) && testThatSkips(*other) == testThatSkips(*write);
    };
    if (std::ranges::none_of(writes, standsForIt)) writes.push_back(write);
  }
  for (const Op* load : collect(launch.region(), Load)) {
    Values tests;
    for (const Op* write : writes)
      if (std::ranges::count(tests, testThatSkips(*write)) == 0 && pointsTo.mayOverlap(*load, *write))
        tests.push_back(testThatSkips(*write));
    if (!load->hasFlag(flag::Volatile) && std::ranges::count(tests, nullptr) == 0) loads_[load] = std::move(tests);
  }
}

const std::optional<Values>& KernelFacts::whenConstant(const Op& load) { return loads_[&load]; }

const SweepRecord::Mirror* KernelFacts::mirrorOf(const Op& loop) const {
  auto found = record_.mirrors.find(&loop);
  return found == record_.mirrors.end() ? nullptr : &found->second;
}

Value* KernelFacts::originalOf(Value* value) const {
  auto found = record_.inductions.find(value);
  return found == record_.inductions.end() ? value : found->second;
}

Lockstep::Lockstep(const Region& first, const Region& second, KernelFacts& facts)
    : facts_(facts),
      first_(pathFromCommon(first, second)),
      second_(pathFromCommon(second, first)),
      holds_(matchPaths()) {}

const Region* Lockstep::twinOf(const Region& region) const {
  auto found = twins_.find(&region);
  return found == twins_.end() ? nullptr : found->second;
}

const Region* Lockstep::twinInOrder(const Region& body) const {
  auto countsDown = [&](const Region& region) {
    const SweepRecord::Mirror* mirror = facts_.mirrorOf(*region.parentOp());
    return mirror && mirror->countsDown;
  };
  const Region* twin = twinOf(body);
  return twin && !countsDown(body) && !countsDown(*twin) ? twin : nullptr;
}

const Region* Lockstep::firstLoop() const {
  auto found = std::ranges::find_if(first_, isLoopBody);
  return found == first_.end() ? nullptr : *found;
}

bool Lockstep::matchPaths() {
  auto next = second_.begin();
  for (auto region = first_.begin(); region != first_.end(); ++region) {
    if (next == second_.end() || !areTwins(**region, **next)) {
      if (isLoopBody(*region)) return false;
      continue;
    }
    const SweepRecord::Mirror *a = facts_.mirrorOf(*(*region)->parentOp()), *b = facts_.mirrorOf(*(*next)->parentOp());
    twins_[*region] = *next++;
    if (!a) continue;
    // A mirror reverses an iteration in its turn.
    ++region;
    if (region == first_.end() || next == second_.end() || *region != &a->turn->region(0) ||
        *next != &b->turn->region(0))
      return false;
    twins_[*region] = *next++;
    twins_[&a->loop->region()] = &b->loop->region();
  }
  return next == second_.end();
}

bool Lockstep::areTwins(const Region& a, const Region& b) {
  Op *x = a.parentOp(), *y = b.parentOp();
  const SweepRecord::Mirror *first = facts_.mirrorOf(*x), *second = facts_.mirrorOf(*y);
  if (!x->is(y->opcode()) || isFirstArm(a) != isFirstArm(b) || (first == nullptr) != (second == nullptr)) return false;
  if (first) std::tie(x, y) = std::pair(first->loop, second->loop);
  return areEqual(x->operand(0), y->operand(0)) && (x->is(If) || runEquallyLong(*x, *y));
}

bool Lockstep::runEquallyLong(Op& a, Op& b) {
  auto x = analysis::limitOf(a), y = analysis::limitOf(b);
  auto kindOf = [](const analysis::LoopLimit& limit) {
    return std::tuple(limit.isOnlyExit, limit.countsDown, limit.isInclusive, limit.isSigned, limit.counter.scale);
  };
  if (!x || !y || !x->isOnlyExit || kindOf(*x) != kindOf(*y)) return false;
  const analysis::Induction &i = x->counter, &j = y->counter;
  if (areEqual(i.step, j.step) && areEqual(i.carried.initial(), j.carried.initial()) && areEqual(x->limit, y->limit))
    return true;
  return x->isSigned && !i.mayWrap && !j.mayWrap && i.step->isConstant() && j.step->isConstant() &&
         i.step->asInteger() == j.step->asInteger() &&
         haveOneDifference(x->limit, i.carried.initial(), y->limit, j.carried.initial());
}

bool Lockstep::haveOneElement(const Op& a, const Op& b) {
  return holds_ && accessedType(a) == accessedType(b) && areEqual(a.operand(0), b.operand(0));
}

bool Lockstep::areEqual(Value* a, Value* b) {
  if (a == b) return true;
  if (a->type() != b->type() || depth_ == kDeepest) return false;
  auto [entry, isNew] = known_.try_emplace({a, b}, false);
  if (!isNew) return entry->second;
  ++depth_;
  Value *x = facts_.originalOf(a), *y = facts_.originalOf(b);
  entry->second = areAlike(a, b) || haveOneForm(a, b) || (x != a && y != b && areEqual(x, y));
  --depth_;
  return entry->second;
}

bool Lockstep::areAlike(Value* a, Value* b) {
  if (a->isArgument() && b->isArgument()) {
    auto i = analysis::inductionOf(a), j = analysis::inductionOf(b);
    return i && j && twinInOrder(*a->region()) == b->region() && i->scale == j->scale && areEqual(i->step, j->step) &&
           areEqual(i->carried.initial(), j->carried.initial());
  }
  const Op *x = a->op(), *y = b->op();
  if (!x || !y || !x->is(y->opcode())) return false;
  if (x->is(If)) {
    auto yieldAlike = [&](size_t side) {
      return areEqual(x->region(side).yield().operand(a->index()), y->region(side).yield().operand(b->index()));
    };
    return areEqual(x->operand(0), y->operand(0)) && yieldAlike(0) && yieldAlike(1);
  }
  if (x->is(Load)) return facts_.isConstant(*x) && facts_.isConstant(*y) && areEqual(x->operand(0), y->operand(0));
  return x->isPure() && rewrite::areSameOperation(*x, *y) &&
         std::ranges::equal(x->operands(), y->operands(), [&](Value* u, Value* v) { return areEqual(u, v); });
}

bool Lockstep::haveOneForm(Value* a, Value* b) {
  if (a->type() == Type::Ptr) {
    IndexExpr first = facts_.indices().of(a);
    return isZeroInStep(inIterations(first - facts_.indices().of(b), facts_.indices()));
  }
  const Op *x = a->op(), *y = b->op();
  return x && y && (x->is(SLt) || x->is(SLe)) && x->is(y->opcode()) &&
         haveOneDifference(x->operand(1), x->operand(0), y->operand(1), y->operand(0));
}

/// Whether a - lessA is b - lessB, with all four read as signed numbers.
bool Lockstep::haveOneDifference(Value* a, Value* lessA, Value* b, Value* lessB) {
  auto w = exactFormOf(a), x = exactFormOf(lessA), y = exactFormOf(b), z = exactFormOf(lessB);
  return w && x && y && z && isZeroInStep((*w - *x) - (*y - *z));
}

std::optional<IndexExpr> Lockstep::exactFormOf(Value* integer) {
  if (!isInteger(integer->type())) return std::nullopt;
  analysis::Indices& indices = facts_.indices();
  std::optional<analysis::Indices::Form> form = indices.open(integer);
  if (!form) return indices.of(integer);
  auto isSmall = [&](const auto& term) {
    const Value* atom = term.first.size() == 1 ? indices.atom(term.first[0]).value : nullptr;
    return std::abs(term.second) <= kLargestFactor && (term.first.empty() || (atom && atom->type() == Type::I32));
  };
  return form->isExact && std::ranges::all_of(form->expr.terms(), isSmall) ? std::optional(form->expr) : std::nullopt;
}

/// Each term must cancel against another whose atom is equal to its own.
bool Lockstep::isZeroInStep(const IndexExpr& difference) {
  std::vector<std::pair<analysis::Atom, int64_t>> terms;
  for (const auto& [monomial, factor] : difference.terms()) {
    if (monomial.size() != 1) return false;
    terms.emplace_back(facts_.indices().atom(monomial[0]), factor);
  }
  auto isTwin = [&](analysis::Atom a, analysis::Atom b) {
    if (a.loop || b.loop) return a.loop && b.loop && twinInOrder(a.loop->region()) == &b.loop->region();
    return areEqual(a.value, b.value);
  };
  while (!terms.empty()) {
    auto last = terms.back();
    terms.pop_back();
    auto other = std::ranges::find_if(terms, [&](const auto& term) {
      return term.second == -last.second && (isTwin(term.first, last.first) || isTwin(last.first, term.first));
    });
    if (other == terms.end()) return false;
    terms.erase(other);
  }
  return true;
}

}  // namespace unweave::autodiff::schedule
