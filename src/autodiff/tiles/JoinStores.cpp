// A halo is often filled in two branches. As one store, it is plain that each cell is filled, and just once:
//
//   outside = if a { if b { store p, load x }; yield not b } else { yield true }      v = if a { if b { load x } ... }
//   if outside { store p, 0 }                                                     =>  store p, v
//
// `a && b` reaches the other branch through a flag, so the two conditions are compared by their truth tables.
#include "autodiff/tiles/JoinStores.h"

#include <algorithm>

#include "analysis/control/Moves.h"
#include "analysis/control/Nesting.h"
#include "analysis/control/Slice.h"
#include "analysis/index/IndexExpr.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Clone.h"
#include "rewrite/build/Export.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

constexpr size_t kMostTests = 8, kLongestAddress = 16;
constexpr unsigned kMostSteps = 1 << 16;
/// Of the stores to shared memory that follow one, how many may be its partner.
constexpr size_t kFarthestPartner = 16;

class TruthTable {
 public:
  /// Whether exactly one of the two runs whenever the region around both does.
  bool areOpposite(const Op& a, const Op& b, const Region& region) {
    for (row_ = 0; row_ < size_t{1} << tests_.size(); ++row_)
      if (runs(a, region) == runs(b, region) || tests_.size() > kMostTests || steps_ > kMostSteps) return false;
    return true;
  }

 private:
  bool runs(const Op& op, const Region& region) {
    if (&op.parent() == &region) return true;
    const Op& branch = *op.parentOp();
    return runs(branch, region) && truthOf(branch.operand(0)) == (&op.parent() == &branch.region(0));
  }

  bool truthOf(Value* value) {
    const Op* op = value->op();
    if (value->isConstant() || ++steps_ > kMostSteps) return value->is(1);
    switch (op ? op->opcode() : Yield) {
      case Not: return !truthOf(op->operand(0));
      case And: return truthOf(op->operand(0)) && truthOf(op->operand(1));
      case Or: return truthOf(op->operand(0)) || truthOf(op->operand(1));
      case If:
      case Select: return truthOf(analysis::choicesOf(value)[!truthOf(op->operand(0))]);
      case SLe: return !test({SLt, op->operand(1), op->operand(0)});
      case ULe: return !test({ULt, op->operand(1), op->operand(0)});
      case SLt:
      case ULt: return test({op->opcode(), op->operand(0), op->operand(1)});
      default: return test({Yield, value, nullptr});
    }
  }

  /// A test is false in all the rows before the one that first meets it.
  using Test = std::tuple<Opcode, Value*, Value*>;
  bool test(const Test& wanted) {
    size_t bit = std::ranges::find(tests_, wanted) - tests_.begin();
    if (bit == tests_.size()) tests_.push_back(wanted);
    return bit < kMostTests && (row_ >> bit & 1) != 0;
  }

  std::vector<Test> tests_;
  size_t row_ = 0;
  unsigned steps_ = 0;
};

/// The operation of `region` that holds `op` in branches alone, or null.
Op* branchAround(const Op& op, const Region& region) {
  Op* branch = op.parentOp();
  while (branch->is(If) && &branch->parent() != &region) branch = branch->parentOp();
  return branch->is(If) ? branch : nullptr;
}

class Joiner {
 public:
  explicit Joiner(const Function& entry) : pointsTo_(entry) {}

  bool isCandidate(const Op& op) const {
    const Value* array = op.is(Store) ? pointsTo_.of(op.operand(0)).single() : nullptr;
    return array && analysis::isShared(array) && op.attributes.flags == 0 && op.parentOp()->is(If) &&
           isFloat(accessedType(op));
  }

  /// Returns whether the two are gone.
  bool join(Op& early, Op& late) {
    if (&early.parent() == &late.parent() || accessedType(early) != accessedType(late) || distance(early, late) != 0 ||
        !keepsBounds(early.operand(0), late.operand(0)))
      return false;
    const Region* region = &early.parent();
    while (!region->encloses(&late.parent())) region = &region->parentOp()->parent();
    if (region == &early.parent() || region == &late.parent()) return false;
    Op *first = branchAround(early, *region), *last = branchAround(late, *region);
    if (!first || !last || !TruthTable().areOpposite(early, late, *region)) return false;
    auto address = analysis::arithmeticOf(late.operand(0), armOf(*last, late), kLongestAddress);
    auto interferes = [&](const Op& op) { return &op != &early && &op != &late && mayNotice(op, late); };
    if (!address) return false;
    for (const Op* op = first; op != last->next(); op = op->next())
      if (analysis::isOrHolds(*op, interferes)) return false;

    Builder at = Builder::after(*last).at(early.location);
    Cloner cloner(at.function());
    for (const Op* op : *address) cloner.clone(*op, at);
    Value* value = late.operand(1)->isLiteral() ? valueOr(early, late.operand(1), *region) : choose(early, late, at);
    at.create(Store, {cloner[late.operand(0)], value}, {}, late.attributes);
    early.erase();
    late.erase();
    return true;
  }

 private:
  static const Region& armOf(const Op& branch, const Op& op) {
    return branch.region(branch.region(1).encloses(&op.parent()));
  }

  static Value* valueOr(const Op& store, Value* otherwise, const Region& region) {
    return rewrite::passOut(store.parent(), region, store.operand(1), otherwise);
  }

  static Value* choose(const Op& early, const Op& late, const Builder& at) {
    const Region& region = at.position().parent();
    Value* zero = at.zero(accessedType(early));
    Value* isEarly = rewrite::passOut(early.parent(), region, at.boolean(true), at.boolean(false));
    Value* ifEarly = valueOr(early, zero, region);
    return at.select(isEarly, ifEarly, valueOr(late, zero, region));
  }

  /// In bytes.
  std::optional<int64_t> distance(Value* a, Value* b) {
    analysis::IndexExpr from = indices_.of(a);
    return (indices_.of(b) - from).asConstant();
  }
  std::optional<int64_t> distance(const Op& a, const Op& b) { return distance(a.operand(0), b.operand(0)); }

  /// Whether each `bound` on the way to `used` holds wherever `other`, an equal address, is dereferenced. It does not
  /// for `s.b[i - 16]` and `s.a[i]`.
  bool keepsBounds(Value* other, Value* used) {
    auto boundedStep = [](const Value* address) {
      const Op* step = address->definedBy(PtrAdd);
      while (step && step->attributes.bound == 0) step = step->operand(0)->definedBy(PtrAdd);
      return step;
    };
    const Op *twin = boundedStep(other), *step = boundedStep(used);
    if (!step) return true;
    return twin && twin->attributes.bound == step->attributes.bound &&
           twin->attributes.scale == step->attributes.scale && distance(twin->result(), step->result()) == 0 &&
           distance(twin->operand(0), step->operand(0)) == 0 && keepsBounds(twin->operand(0), step->operand(0));
  }

  /// Whether it matters to `op` when the store is made.
  bool mayNotice(const Op& op, const Op& store) {
    if (!op.isAccess()) return op.has(trait::AnyEffect) && !op.is(Yield);
    auto bytes = distance(op, store);
    if (bytes) return *bytes < byteSize(accessedType(op)) && -*bytes < byteSize(accessedType(store));
    return op.isAtomic() || op.hasFlag(flag::Volatile) || pointsTo_.mayOverlap(op, store);
  }

  analysis::PointsTo pointsTo_;
  analysis::Indices indices_{{}};
};

/// Returns whether it found a pair.
bool joinOnePair(const Function& entry) {
  Joiner joiner(entry);
  std::vector<Op*> stores = collect(entry.body(), [&](const Op& op) { return joiner.isCandidate(op); });
  for (size_t early = 0; early < stores.size(); ++early)
    for (size_t late = early + 1; late < std::min(stores.size(), early + 1 + kFarthestPartner); ++late)
      if (joiner.join(*stores[early], *stores[late])) return true;
  return false;
}

}  // namespace

bool joinStores(Function& entry) {
  constexpr unsigned kMostPairs = 64;
  unsigned pairs = 0;
  while (pairs < kMostPairs && !collect(entry.body(), Shared).empty() && joinOnePair(entry)) ++pairs;
  return pairs != 0;
}

}  // namespace unweave::autodiff
