#include "cpu/plan/LongSums.h"

#include <unordered_set>

#include "analysis/control/Moves.h"
#include "analysis/control/Slice.h"
#include "cpu/plan/Sharing.h"
#include "ir/Expr.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// So many terms leave a float within 1e-6 of their sum.
constexpr double kShortSum = 64;
/// With fewer additions than this for each element, a pass over all the elements would take most of the time.
constexpr double kLeastDensity = 1.0 / 16;
/// The same for a register, which is emptied after this many. A power of two.
constexpr int kShortLoop = 128;

using Use = std::pair<Op*, size_t>;

/// The floats of its loop that are computed from a carried value, through memory too.
std::unordered_set<const Value*> dependentsOf(Value* argument, const analysis::PointsTo& pointsTo) {
  const Region& body = *argument->region();
  return analysis::closureOf({argument}, [&](const Value* value) {
    Values dependents;
    auto add = [&](Value* next) {
      if (isFloat(next->type()) && body.defines(next)) dependents.push_back(next);
    };
    if (value->isArgument()) add(value->definer()->result(value->index()));
    for (Op* user : value->users()) {
      for (auto [from, to] : analysis::movesOf(user->is(Opcode::Yield) ? *user->parentOp() : *user))
        if (from == value) add(to);
      if (user->regions().empty()) std::ranges::for_each(user->results(), add);
      if (!user->stores()) continue;
      for (const Op* load : collect(body, &Op::loads))
        if (pointsTo.mayOverlap(*user, *load)) add(load->result());
    }
    return dependents;
  });
}

/// A carried value to which its loop only adds terms of a gradient, in some iterations or all. No term may depend on
/// the sum: one that decays would be lost in the rounding of what it had been.
struct Sum {
  static std::optional<Sum> of(Value* argument, const analysis::PointsTo& pointsTo);

  Values partials;      ///< What it is on its way through an iteration.
  std::set<Use> links;  ///< The uses by which it goes from one of those to the next.
};

std::optional<Sum> Sum::of(Value* argument, const analysis::PointsTo& pointsTo) {
  if (argument->type() != Type::F32) return std::nullopt;
  auto dependents = dependentsOf(argument, pointsTo);
  auto depends = [&](Value* value) { return dependents.contains(value); };
  Sum sum{{argument}, {}};
  bool hasTerms = false;
  std::function<bool(Op&, size_t)> leadsBack = [&](Op& user, size_t operand) {
    Value* value = user.operand(operand);
    sum.links.emplace(&user, operand);
    if (std::ranges::count(sum.partials, value) != 0) return true;
    if (!depends(value)) return false;
    sum.partials.push_back(value);
    Op& op = *value->definer();
    size_t index = value->index();
    if (op.is(Opcode::Select)) return leadsBack(op, 1) && leadsBack(op, 2);
    if (op.is(Opcode::If)) return leadsBack(op.region(0).yield(), index) && leadsBack(op.region(1).yield(), index);
    if (op.is(Opcode::Loop)) {
      // An inner loop's result is its argument once more.
      if (!value->isArgument()) sum.partials.push_back(op.region().argument(index));
      return !value->isArgument() && leadsBack(op, index + 1) && leadsBack(op.region().yield(), index + 1);
    }
    if (!op.hasFlag(flag::PartialSum) || std::ranges::count_if(op.operands(), depends) != 1) return false;
    hasTerms = true;
    return leadsBack(op, op.is(Opcode::Fma) ? 2 : op.is(Opcode::FAdd) && depends(op.operand(1)));
  };
  return leadsBack(argument->region()->yield(), argument->index() + 1) && hasTerms ? std::optional(sum) : std::nullopt;
}

/// Has the uses of `value`, other than those that are spared, take what `make` emits after it.
void replaceUses(Value* value, const std::set<Use>& spared, const std::function<Value*(const Builder&)>& make) {
  Value* replacement = nullptr;
  for (Op* user : std::vector(value->users())) {
    for (size_t i = 0; i < user->operands().size(); ++i) {
      if (user->operand(i) != value || spared.contains({user, i})) continue;
      if (!replacement)
        replacement = make(value->op() ? Builder::after(*value->op()) : Builder::atStart(*value->region()));
      user->setOperand(i, replacement);
    }
  }
}

/// Ends each iteration with a branch that is taken once in so many.
Op& addFoldingBranch(Op& loop) {
  Builder end = Builder::atEnd(loop.region()).at(loop.location);
  Carried count = addCarried(loop, end.zero(Type::I32));
  Expr counted = Expr(end, count.argument()) + 1;
  count.setNext(counted);
  return end.createIf(counted.apply(Opcode::And, kShortLoop - 1).equals(0));
}

/// What `sum` lacks of a + b, exactly: Knuth's TwoSum. Zero if the sum is not finite.
Expr roundingErrorOf(Expr sum, Expr a, Expr b) {
  Expr fromB = sum - a, error = (a - (sum - fromB)) + (b - fromB);
  return select(error.equals(error), error, error.like(0));
}

/// The register holds only the latest terms. Whatever reads the sum on its way adds the earlier ones.
void foldSum(Carried part, const Sum& sum, Op& isDue) {
  Builder folding = Builder::atEnd(isDue.region(0));
  Carried earlier = addCarried(part.loop, part.initial());
  auto whole = [](Value* earlier, Value* latest) {
    return [=](const Builder& at) { return at.emit(Opcode::FAdd, {earlier, latest}); };
  };
  for (Value* partial : sum.partials) replaceUses(partial, sum.links, whole(earlier.argument(), partial));
  replaceUses(part.result(), {}, whole(earlier.result(), part.result()));
  Expr before(folding, earlier.argument()), latest(folding, part.next()), folded = before + latest;
  earlier.setNext(addIfResult(isDue, folded, before));
  part.setInitial(folding.zero(Type::F32));
  part.setNext(addIfResult(isDue, roundingErrorOf(folded, before, latest), latest));
}

/// The arguments of the loops that may hold such sums, outermost first.
Values carriedNearTerms(const Function& kernel) {
  Values arguments;
  for (const Op* loop : collect(kernel.body(), Opcode::Loop))
    if (!collect(loop->region(), [](const Op& op) { return op.hasFlag(flag::PartialSum); }).empty())
      std::ranges::copy(loop->region().arguments(), std::back_inserter(arguments));
  return arguments;
}

/// The kernel's own atomics stay as they are written.
bool canDrain(const Function& kernel, const Value* parameter, const Sharing& sharing,
              const analysis::PointsTo& pointsTo) {
  auto isInTheWay = [&](const Op& op) {
    return op.isAtomic() && pointsTo.of(op.operand(0)).contains(parameter) &&
           (!op.hasFlag(flag::Gradient) || !sharing.summedInto.contains(&op));
  };
  return collect(kernel.body(), isInTheWay).empty();
}

}  // namespace

std::vector<unsigned> summedGradients(const Function& kernel) {
  analysis::PointsTo pointsTo(kernel);
  std::vector<unsigned> parameters;
  Sharing sharing = analyseSharing(kernel, pointsTo);
  for (const SummedBuffer& buffer : sharing.summed)
    if (buffer.type == Type::F32 && canDrain(kernel, kernel.parameter(buffer.parameter), sharing, pointsTo))
      parameters.push_back(buffer.parameter);
  return parameters;
}

/// Additions whose addresses follow from the sizes are taken to spread evenly over their range. Others may all meet.
bool isLongSum(unsigned parameter, const analysis::Evaluator& launch) {
  const analysis::IndexSlice& slice = launch.slice();
  const Value* object = slice.kernel.parameter(parameter);
  auto sizeOf = [](analysis::Interval interval) { return double(interval.high) - double(interval.low) + 1; };
  double threads = 1, crowded = 0;
  for (unsigned side = 0; side < analysis::side::Loop; ++side) threads *= sizeOf(launch.whole()[side]);
  double elements = double(launch.extentOf(object).buffer.bytes) / sizeof(float);
  for (size_t i = 0; i < slice.accesses.size(); ++i) {
    const analysis::Sighting& seen = launch.ofWhole()[i];
    if (seen.offset.isEmpty() || std::ranges::count(slice.accesses[i].objects, object) == 0) continue;
    double additions = threads * seen.visits, range = sizeOf(seen.offset) / sizeof(float);
    bool isSpread = !slice.accesses[i].dependsOnData && range <= 2 * elements;
    if (additions > kShortSum * (isSpread ? std::max(range, 1.0) : 1)) crowded += additions;
  }
  return crowded > kLeastDensity * elements;
}

std::vector<SummingLoops> loopSums(const Function& kernel) {
  analysis::PointsTo pointsTo(kernel);
  std::vector<SummingLoops> sums;
  for (Value* argument : carriedNearTerms(kernel)) {
    std::optional<Sum> sum = Sum::of(argument, pointsTo);
    if (!sum) continue;
    SummingLoops& loops = sums.emplace_back();
    for (const Value* partial : sum->partials)
      if (partial->isArgument()) loops.insert(partial->definer());
  }
  return sums;
}

bool isLongSum(const SummingLoops& sum, const analysis::Evaluator& launch) {
  const auto& loops = launch.slice().loops;
  double terms = 1;
  for (size_t i = 0; i < loops.size(); ++i)
    if (sum.contains(loops[i].op)) terms *= std::max(double(launch.whole()[analysis::side::Loop + i].high) + 1, 1.0);
  return terms > kShortLoop;
}

void foldLoopSums(Function& kernel) {
  analysis::PointsTo pointsTo(kernel);
  std::unordered_map<const Op*, Op*> branches;
  for (Value* argument : carriedNearTerms(kernel)) {
    std::optional<Sum> sum = Sum::of(argument, pointsTo);
    if (!sum) continue;
    Op& loop = *argument->definer();
    if (!branches.contains(&loop)) branches[&loop] = &addFoldingBranch(loop);
    foldSum({loop, argument->index()}, *sum, *branches[&loop]);
  }
}

}  // namespace unweave::cpu
