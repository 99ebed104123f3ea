// A softmax computes each exponential twice, and its reverse three times:
//
//   for c { sum += exp(x[c] - m) }            for c, i { e = exp(x[c] - m); if i < 64 { kept[i] = e }; sum += e }
//   for c { y[c] = exp(x[c] - m) / sum }  =>  for c, i { y[c] = (if i < 64 { kept[i] } else { exp(x[c] - m) }) / sum }
#include "transform/kernel/ReuseAcrossLoops.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "analysis/control/Loops.h"
#include "analysis/control/Uniformity.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Idioms.h"
#include "rewrite/build/Export.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;

namespace {

/// Any more would push the row itself out of the nearest cache.
constexpr int64_t kKeptIterations = 64;
constexpr size_t kMostArrays = 4, kMostCandidates = 64;
constexpr unsigned kCheapestKept = 14, kMostComparisons = 200;

/// Tells whether two values are equal in the iterations of two loops that have the same number.
class Comparison {
 public:
  Comparison(Op& first, Op& second, const std::unordered_set<const Op*>& constantLoads)
      : first_(*analysis::limitOf(first)), second_(*analysis::limitOf(second)), constantLoads_(constantLoads) {}

  /// Whether a thread that runs an iteration of the second loop has just run that of the first.
  bool areInStep() {
    Op &first = first_.counter.carried.loop, &second = second_.counter.carried.loop;
    auto kind = [](const analysis::LoopLimit& limit) {
      return std::tuple(limit.countsDown, limit.isInclusive, limit.isSigned, limit.counter.scale);
    };
    return first_.isOnlyExit && kind(first_) == kind(second_) && isEnteredBefore(first, second) &&
           areEqual(first.operand(0), second.operand(0)) && areEqual(first_.limit, second_.limit) &&
           areEqual(first_.counter.step, second_.counter.step) &&
           areEqual(first_.counter.carried.initial(), second_.counter.carried.initial());
  }

  bool areEqual(const Value* a, const Value* b) {
    if (a == b || (a == first_.counter.carried.argument() && b == second_.counter.carried.argument())) return true;
    const Op *x = a->op(), *y = b->op();
    return isRepeatable(x) && isRepeatable(y) && rewrite::areSameOperation(*x, *y) &&
           ++comparisons_ <= kMostComparisons &&
           std::ranges::equal(x->operands(), y->operands(), [&](Value* u, Value* v) { return areEqual(u, v); });
  }

 private:
  bool isRepeatable(const Op* op) const { return op && (op->isPure() || constantLoads_.contains(op)); }

  /// `first` comes earlier in the text. It may stand in a branch of its own if `second` is guarded alike.
  bool isEnteredBefore(const Op& first, const Op& second) {
    if (first.parent().encloses(&second.parent())) return !first.region().encloses(&second.parent());
    const Op *guard = first.parentOp(), *twin = second.parentOp();
    return twin && guard->is(If) && twin->is(If) && guard->parent().encloses(&twin->parent()) &&
           (&first.parent() == &guard->region(0)) == (&second.parent() == &twin->region(0)) &&
           !guard->region(0).encloses(&twin->parent()) && !guard->region(1).encloses(&twin->parent()) &&
           areEqual(guard->operand(0), twin->operand(0));
  }

  analysis::LoopLimit first_, second_;
  const std::unordered_set<const Op*>& constantLoads_;
  unsigned comparisons_ = 0;
};

class Reuser {
 public:
  explicit Reuser(Function& kernel) : kernel_(kernel) {
    analysis::PointsTo pointsTo(kernel);
    std::vector<Op*> writes = collect(kernel.body(), &Op::stores);
    for (const Op* load : collect(kernel.body(), Load)) {
      auto overlaps = [&](const Op* write) { return pointsTo.mayOverlap(*load, *write); };
      if (!load->hasFlag(flag::Volatile) && std::ranges::none_of(writes, overlaps)) constantLoads_.insert(load);
    }
  }

  /// The last calls go first, and take those that only feed them out of the way.
  void run(const std::vector<Op*>& calls) {
    for (auto later = calls.rbegin(); later != calls.rend(); ++later) {
      auto givesIt = [&](Op* earlier) { return repeats(*earlier, **later); };
      auto source = std::find_if(calls.begin(), std::prev(later.base()), givesIt);
      if (*source != *later && (arrays_.contains(*source) || arrays_.size() < kMostArrays)) reuse(**source, **later);
    }
  }

 private:
  bool repeats(Op& earlier, Op& later) const {
    Op &first = *earlier.parentOp(), &second = *later.parentOp();
    if (!first.is(Loop) || !second.is(Loop)) return false;
    Comparison comparison(first, second, constantLoads_);
    return comparison.areInStep() && comparison.areEqual(earlier.result(), later.result());
  }

  Value* iterationOf(Op& loop) {
    Value*& number = iterations_[&loop];
    if (number) return number;
    Builder end = Builder::atEnd(loop.region());
    Carried count = addCarried(loop, end.zero(Type::I32));
    count.setNext(end.emit(UMin, {end.emit(Add, {count.argument(), end.integer(Type::I32, 1)}), limit()}));
    return number = count.argument();
  }

  Value* limit() const { return kernel_.integer(Type::I32, kKeptIterations); }

  Value* slotIn(const Builder& at, Value* array, Op& loop) {
    Value* slot = at.ptrAdd(array, iterationOf(loop), array->op()->attributes.stride);
    slot->op()->attributes.bound = kKeptIterations + 1;
    return slot;
  }

  /// The iterations beyond the limit all write one spare element.
  Value* arrayFor(Op& call) {
    Value*& array = arrays_[&call];
    if (array) return array;
    Builder top = Builder::atStart(kernel_.body()).at(call.location), after = Builder::after(call);
    array = declareLocal(top, call.result()->type(), kKeptIterations + 1, "kept");
    after.store(slotIn(after, array, *call.parentOp()), call.result());
    return array;
  }

  void reuse(Op& earlier, Op& later) {
    Op& loop = *later.parentOp();
    Builder at(later);
    Op& choice = at.createIf(at.emit(Eq, {iterationOf(loop), limit()}));
    Builder within = Builder::atEnd(choice.region(1)).at(later.location);
    Value* kept = within.load(later.result()->type(), slotIn(within, arrayFor(earlier), loop));
    const Region& beyond = choice.region(0);
    later.moveBefore(beyond.yield());
    rewrite::exportFrom(beyond, later.result(), kept);
    auto isBeyond = [&](const Op* user) { return &user->parent() == &beyond; };
    std::vector<Op*> ops = loop.region().ops();
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      if (!((*op)->isPure() || constantLoads_.contains(*op)) || (*op)->result()->isUnused()) continue;
      if (std::ranges::all_of((*op)->result()->users(), isBeyond)) (*op)->moveBefore(beyond.front());
    }
  }

  Function& kernel_;
  std::unordered_set<const Op*> constantLoads_;  ///< From memory that the kernel never writes.
  std::map<const Op*, Value*> iterations_, arrays_;
};

}  // namespace

void reuseAcrossLoops(Function& kernel) {
  std::vector<Op*> calls = collect(kernel.body(), [](const Op& op) {
    return op.has(trait::Library) && op.info().cost >= kCheapestKept && op.parentOp() && op.parentOp()->is(Loop);
  });
  if (calls.size() < 2 || calls.size() > kMostCandidates) return;
  // A loop that the threads share out among themselves is short for each of them.
  analysis::Uniformity uniformity(kernel);
  std::erase_if(calls, [&](const Op* call) {
    auto limit = analysis::limitOf(*call->parentOp());
    return !limit || uniformity.isUniform(limit->counter.carried.initial());
  });
  if (calls.size() >= 2) Reuser(kernel).run(calls);
}

}  // namespace unweave::transform
