// These loops are written in too many ways to match their shapes. But one that can do nothing except compare what it
// has seen in memory with its operand, and combine the two, behaves alike for all numbers that are in the same order.
// So it is run on a few of them, with other threads interfering in every way, and held to what the atomic would do.
#include "autodiff/bits/SwapLoops.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "analysis/control/Slice.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"
#include "ir/Evaluate.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

constexpr double kOperands[] = {-2, 3}, kContents[] = {-4, -2, 0, 3, 5};
constexpr unsigned kInterferences = 3, kMostIterations = 8;

using ValueSet = std::unordered_set<const Value*>;

/// A loop, with the branches around it that test the same memory.
struct SwapLoop {
  Op* swap;
  Op* root;
  ValueSet observed;         ///< All that follows from the contents of the memory.
  Op* update = nullptr;      ///< The sum, difference or product, if there is one.
  Value* operand = nullptr;  ///< For a multiply-add, this stands for the product.

  Value* address() const { return swap->operand(0); }
};

/// Adds what the value flows into.
void observe(const Value* value, ValueSet& observed) {
  if (!observed.insert(value).second) return;
  for (const Op* user : value->users()) {
    const Op* op = user->is(Yield) ? user->parentOp() : user;
    for (const Value* result : op->results()) {
      observe(result, observed);
      if (op->is(Loop)) observe(op->region().argument(result->index()), observed);
    }
  }
}

bool isConversion(const Op* op) { return op && (op->is(Bitcast) || op->is(FloatCast)); }

/// Finds what the loop combines with the memory.
bool findOperand(SwapLoop& loop) {
  Value* desired = loop.swap->operand(2);
  while (isConversion(desired->op()) && (loop.observed.contains(desired) || isInteger(desired->type())))
    desired = desired->op()->operand(0);
  Op* op = desired->op();
  loop.operand = desired;
  if (!loop.observed.contains(desired)) return true;
  if (!op || !op->isPure()) return false;
  if (op->is(FAdd) || op->is(FSub) || op->is(FMul) || op->is(Fma)) loop.update = op;
  Values others = op->operands();
  std::erase_if(others, [&](const Value* value) { return loop.observed.contains(value); });
  if (others.size() != (op->is(Fma) ? 2 : 1) || (op->is(Fma) && !loop.observed.contains(op->operand(2)))) return false;
  loop.operand = others[0];
  while (isInteger(loop.operand->type()) && loop.operand->definedBy(Bitcast))
    loop.operand = loop.operand->op()->operand(0);
  return true;
}

/// Returns whether all that is left inside follows from the memory.
bool hoistInvariants(const SwapLoop& loop, const analysis::PointsTo& pointsTo) {
  auto canLeave = [&](const Op& op) {
    bool isSureToRun = loop.root->is(Loop) && loop.root->operand(0)->is(1) && op.parentOp() == loop.root;
    return op.isPure() ||
           (op.is(Load) && isSureToRun && !op.hasFlag(flag::Volatile) && !pointsTo.mayOverlap(op, *loop.swap));
  };
  auto isInside = [&](const Value* value) {
    return std::ranges::any_of(loop.root->regions(), [&](const auto& region) { return region->defines(value); });
  };
  for (const auto& region : loop.root->regions())
    for (Op* op : collect(*region, canLeave))
      if (std::ranges::none_of(op->operands(), isInside) && !loop.observed.contains(op->result()))
        op->moveBefore(*loop.root);
  Values needed = loop.update ? loop.update->operands() : Values{loop.operand};
  needed.push_back(loop.address());
  return std::ranges::none_of(needed,
                              [&](const Value* value) { return isInside(value) && !loop.observed.contains(value); });
}

std::optional<SwapLoop> loopAround(Op& swap, const analysis::PointsTo& pointsTo) {
  SwapLoop loop{&swap, swap.parentOp()};
  while (loop.root && loop.root->is(If)) loop.root = loop.root->parentOp();
  if (!loop.root || !loop.root->is(Loop)) return std::nullopt;
  observe(swap.result(), loop.observed);
  for (const Op* user : loop.address()->users())
    if (user->is(Load)) observe(user->result(), loop.observed);
  auto isGuard = [&](const Op* op) { return op && op->is(If) && loop.observed.contains(op->operand(0)); };
  while (isGuard(loop.root->parentOp())) loop.root = loop.root->parentOp();
  if (!findOperand(loop) || !isFloat(loop.operand->type())) return std::nullopt;

  bool isSealed = std::ranges::all_of(loop.root->results(), &Value::isUnused);
  auto hasOtherEffect = [&](const Op& op) {
    return &op != &swap && !op.is(Load) && !op.is(Yield) && op.has(trait::AnyEffect);
  };
  for (const auto& region : loop.root->regions()) isSealed &= collect(*region, hasOtherEffect).empty();
  return isSealed && hoistInvariants(loop, pointsTo) ? std::optional(loop) : std::nullopt;
}

/// One run of a loop. Before each of its first accesses, another thread sets the memory to the next of `contents`.
class Trial {
 public:
  Trial(const SwapLoop& loop, Opcode combine, Type type, double operand, std::vector<double> contents)
      : loop_(loop), combine_(combine), type_(type), operand_(operand), contents_(std::move(contents)) {
    if (!loop.update || !loop.update->is(Fma)) values_[loop.operand] = floatBits(operand, loop.operand->type());
    std::ranges::reverse(contents_);
  }

  bool passes() {
    run(*loop_.root);
    return isValid_ && (loop_.update ? swaps_ == 1 : combined(memory_) == memory_ && hasLooked_);
  }

  bool leavesNaN() {
    run(*loop_.root);
    return std::isnan(swaps_ != 0 ? stored_ : memory_);
  }

 private:
  double combined(double old) const {
    if (loop_.update)
      return combine_ == AtomicFMul ? old * operand_ : old + (loop_.update->is(FSub) ? -1 : 1) * operand_;
    return combine_ == AtomicFMax ? std::max(old, operand_) : std::min(old, operand_);
  }

  Bits access(Type type) {
    isValid_ &= bitWidth(type) == bitWidth(type_);
    if (!contents_.empty() && swaps_ == 0) {
      memory_ = contents_.back();
      contents_.pop_back();
    }
    hasLooked_ = true;
    return floatBits(memory_, type_);
  }

  Bits swap(const Op& op) {
    Bits expected = valueOf(op.operand(1)), desired = valueOf(op.operand(2)), found = access(op.result()->type());
    if (found != expected) return found;
    ++swaps_;
    memory_ = combined(memory_);
    stored_ = asDouble(desired, type_);
    isValid_ &= stored_ == memory_;
    return found;
  }

  Bits valueOf(const Value* value) {
    if (auto found = values_.find(value); found != values_.end()) return found->second;
    if (value->isLiteral()) return value->bits();
    if (const Op* op = value->op(); op && op->regions().empty()) run(*op);
    isValid_ &= values_.contains(value);
    return values_[value];
  }

  std::vector<Bits> valuesOf(const Values& values) {
    std::vector<Bits> bits;
    for (const Value* value : values) bits.push_back(valueOf(value));
    return bits;
  }

  /// A constant in a test could single out numbers that no trial has.
  bool isOrderly(const Op& op) const {
    if (op.is(Eq) || op.is(Ne) || op.info().shape == Shape::FloatCompare)
      return op.operand(0)->type() == Type::Bool ||
             std::ranges::none_of(op.operands(), [&](const Value* v) { return v->isLiteral() && v != loop_.operand; });
    return &op == loop_.update || isConversion(&op) || op.is(ZExt) || op.is(SExt) || op.is(Select) || op.is(FMin) ||
           op.is(FMax) ||
           (op.isPure() && !op.operands().empty() && op.operand(0)->type() == Type::Bool &&
            op.result()->type() == Type::Bool);
  }

  std::vector<Bits> run(const Region& region) {
    for (const Op* op : region.ops())
      if (isValid_) run(*op);
    return isValid_ ? valuesOf(region.yield().operands()) : std::vector<Bits>(region.yield().operands().size());
  }

  void bind(const Values& values, std::span<const Bits> bits) {
    for (size_t i = 0; i < values.size(); ++i) values_[values[i]] = bits[i];
  }

  void runLoop(const Op& loop) {
    std::vector<Bits> state = valuesOf(loop.operands());
    for (unsigned count = 0; state[0] && (isValid_ &= count < kMostIterations); ++count) {
      bind(loop.region().arguments(), std::span(state).subspan(1));
      state = run(loop.region());
    }
    bind(loop.results(), std::span(state).subspan(1));
  }

  void run(const Op& op) {
    if (op.is(If)) return bind(op.results(), run(op.region(valueOf(op.operand(0)) ? 0 : 1)));
    if (op.is(Loop)) return runLoop(op);
    if (&op == loop_.swap) {
      values_[op.result()] = swap(op);
    } else if (op.is(Load) && op.operand(0) == loop_.address()) {
      values_[op.result()] = access(op.result()->type());
    } else if (&op == loop_.update && op.is(Fma)) {
      Type type = op.result()->type();
      values_[op.result()] = floatBits(asDouble(valueOf(op.operand(2)), type) + operand_, type);
    } else if (isValid_ &= isOrderly(op); isValid_) {
      values_[op.result()] = evaluate(op, valuesOf(op.operands()));
    }
  }

  const SwapLoop& loop_;
  Opcode combine_;
  Type type_;
  double operand_, memory_ = 0, stored_ = 0;
  std::vector<double> contents_;
  std::unordered_map<const Value*, Bits> values_;
  unsigned swaps_ = 0;
  bool isValid_ = true, hasLooked_ = false;
};

bool behavesAs(const SwapLoop& loop, Opcode combine, Type type) {
  std::vector<std::vector<double>> histories = {{}};
  for (unsigned step = 0; step < kInterferences; ++step) {
    for (const std::vector<double>& history : std::exchange(histories, {})) {
      for (double next : kContents) {
        bool goesBack = !history.empty() && (combine == AtomicFMax ? next < history.back() : next > history.back());
        if (loop.update || !goesBack) histories.emplace_back(history).push_back(next);
      }
    }
  }
  return std::ranges::all_of(histories, [&](const std::vector<double>& history) {
    return std::ranges::all_of(kOperands, [&](double x) { return Trial(loop, combine, type, x, history).passes(); });
  });
}

/// The float whose bits are swapped in.
Type typeInMemory(const SwapLoop& loop) {
  const Value* desired = loop.swap->operand(2);
  if (desired->definedBy(Select)) return loop.operand->type();
  return desired->definedBy(Bitcast) ? desired->op()->operand(0)->type() : desired->type();
}

/// Whether a NaN wins a maximum or a minimum, which it does not in the atomics on floats.
bool spreadsNaN(const SwapLoop& loop, Opcode combine, Type type) {
  return !loop.update && Trial(loop, combine, type, NAN, {0}).leavesNaN() &&
         std::ranges::all_of(kOperands, [&](double x) { return Trial(loop, combine, type, x, {NAN}).leavesNaN(); });
}

/// In the order of the bits, a positive NaN is above all numbers and a negative one below them.
void chooseByBits(const Builder& at, bool isMaximum, Value* address, Value* number) {
  Type type = number->type(), word = integerLike(type);
  Value* nan = at.function().constant(type, truncated(~Bits{0}, type) >> (isMaximum ? 1 : 0));
  Value* offer = at.select(at.emit(FNe, {number, number}), nan, number);
  Value* bits = at.cast(Bitcast, offer, word);
  Op& isNegative = at.createIf(at.emit(SLt, {bits, at.zero(word)}));
  Builder::atEnd(isNegative.region(0)).at(at.location).emit(isMaximum ? AtomicUMin : AtomicUMax, {address, bits});
  Builder::atEnd(isNegative.region(1)).at(at.location).emit(isMaximum ? AtomicSMax : AtomicSMin, {address, bits});
}

void replace(const SwapLoop& loop, Opcode combine, Type type) {
  Builder at = Builder(*loop.root).at(loop.swap->location);
  Value* operand = loop.operand;
  if (loop.update && loop.update->is(Fma)) operand = at.emit(FMul, {loop.update->operand(0), loop.update->operand(1)});
  if (loop.update && loop.update->is(FSub)) operand = at.emit(FNeg, {operand});
  if (operand->type() != type) operand = at.cast(FloatCast, operand, type);
  if (spreadsNaN(loop, combine, type)) {
    chooseByBits(at, combine == AtomicFMax, loop.address(), operand);
  } else {
    at.emit(combine, {loop.address(), operand});
  }
  Values seen = analysis::valuesUsedBy(*loop.root);
  loop.root->erase();
  // The first look at the memory goes too, even if it is volatile.
  while (!seen.empty()) {
    Value* value = seen.back();
    std::erase(seen, value);
    Op* op = value->op();
    if (!op || !value->isUnused() || !loop.observed.contains(value) || !op->regions().empty() || op->isAtomic())
      continue;
    std::ranges::copy(op->operands(), std::back_inserter(seen));
    op->erase();
  }
}

}  // namespace

void recognizeSwapLoops(Function& function) {
  std::vector<Op*> swaps = collect(function.body(), AtomicCas);
  if (swaps.empty()) return;
  analysis::PointsTo pointsTo(function);
  for (Op* swap : swaps) {
    std::optional<SwapLoop> loop = loopAround(*swap, pointsTo);
    Type type = loop ? typeInMemory(*loop) : Type::Bool;
    if (!isFloat(type) || (isHalf(type) && loop->operand->type() == Type::F64)) continue;
    std::vector<Opcode> guesses = {AtomicFMax, AtomicFMin};
    if (loop->update) guesses = {loop->update->is(FMul) ? AtomicFMul : AtomicAdd};
    auto found = std::ranges::find_if(guesses, [&](Opcode guess) { return behavesAs(*loop, guess, type); });
    if (found != guesses.end() && !(isHalf(type) && spreadsNaN(*loop, *found, type))) replace(*loop, *found, type);
  }
}

}  // namespace unweave::autodiff
