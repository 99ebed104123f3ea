#include "cpu/plan/LongSums.h"

#include <cstring>
#include <unordered_set>

#include "cpu/plan/Sharing.h"
#include "ir/Expr.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// So many terms leave a float within 1e-6 of their sum.
constexpr double kShortSum = 64;
/// With fewer additions than this for each element, clearing and rounding the doubles would take most of the time.
constexpr double kLeastDensity = 1.0 / 16;
/// The same for a register, which is emptied after this many. A power of two.
constexpr int kShortLoop = 128;

/// Whether a loop only adds terms of a gradient to this argument, in some iterations or all.
bool isSum(const Value* argument) {
  std::unordered_set<const Value*> partialSums = {argument};
  auto isPartial = [&](const Value* value) { return partialSums.contains(value); };
  bool hasTerms = false;
  std::function<void(const Region&)> scan = [&](const Region& region) {
    for (const Op& op : region) {
      for (const auto& nested : op.regions()) scan(*nested);
      for (const Value* result : op.results()) {
        auto yieldsPartial = [&](const auto& arm) { return isPartial(arm->yield().operand(result->index())); };
        bool isTerm = op.hasFlag(flag::PartialSum) && std::ranges::any_of(op.operands(), isPartial);
        bool isChoice = op.is(Opcode::Select) ? isPartial(op.operand(1)) && isPartial(op.operand(2))
                                              : op.is(Opcode::If) && std::ranges::all_of(op.regions(), yieldsPartial);
        if (isTerm || isChoice) partialSums.insert(result);
        hasTerms |= isTerm;
      }
    }
  };
  scan(*argument->region());
  return hasTerms && isPartial(argument->region()->yield().operand(argument->index() + 1));
}

std::vector<size_t> sumsOf(const Op& loop) {
  std::vector<size_t> sums;
  for (const Value* argument : loop.region().arguments())
    if (argument->type() == Type::F32 && isSum(argument)) sums.push_back(argument->index());
  return sums;
}

void foldSums(Op& loop, const std::vector<size_t>& sums) {
  Builder end = Builder::atEnd(loop.region()).at(loop.location), after = Builder::after(loop);
  Carried count = addCarried(loop, end.zero(Type::I32));
  Expr counted = Expr(end, count.argument()) + 1;
  count.setNext(counted);
  Op& isDue = end.createIf(counted.apply(Opcode::And, kShortLoop - 1).equals(0));
  Builder folding = Builder::atEnd(isDue.region(0));
  auto join = [](const Builder& at, Value* wide, Value* part) {
    return Expr(at, wide) + Expr(at, part).cast(Opcode::FloatCast, Type::F64);
  };
  for (size_t index : sums) {
    Carried part{loop, index}, wide = addCarried(loop, end.zero(Type::F64));
    wide.setNext(addIfResult(isDue, join(folding, wide.argument(), part.next()), wide.argument()));
    part.setNext(addIfResult(isDue, end.zero(Type::F32), part.next()));
    std::vector<Op*> users = part.result()->users();
    Value* total = join(after, wide.result(), part.result()).cast(Opcode::FloatCast, Type::F32);
    for (Op* user : users)
      for (size_t i = 0; i < user->operands().size(); ++i)
        if (user->operand(i) == part.result()) user->setOperand(i, total);
  }
}

bool canWiden(const Function& kernel, const Value* parameter, const analysis::PointsTo& pointsTo) {
  auto isInTheWay = [&](const Op& op) {
    if (!op.is(Opcode::PtrAdd) && !op.isAtomic()) return false;
    const analysis::PointsToSet& address = pointsTo.of(op.operand(0));
    return address.contains(parameter) && (!address.single() || (op.isAtomic() && !op.hasFlag(flag::Gradient)));
  };
  return collect(kernel.body(), isInTheWay).empty();
}

}  // namespace

std::vector<unsigned> widenableSums(const Function& kernel) {
  analysis::PointsTo pointsTo(kernel);
  std::vector<unsigned> parameters;
  for (const SummedBuffer& buffer : analyseSharing(kernel, pointsTo).summed)
    if (buffer.type == Type::F32 && canWiden(kernel, kernel.parameter(buffer.parameter), pointsTo))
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

void widenSums(Function& kernel, const std::vector<unsigned>& parameters) {
  analysis::PointsTo pointsTo(kernel);
  auto isWidened = [&](const Op& op) {
    const Value* object = op.is(Opcode::PtrAdd) || op.isAtomic() ? pointsTo.of(op.operand(0)).single() : nullptr;
    return object && object->isArgument() && std::ranges::count(parameters, object->index()) != 0;
  };
  for (Op* op : collect(kernel.body(), isWidened)) {
    if (op->is(Opcode::PtrAdd)) {
      op->attributes.scale = static_cast<int64_t>(2 * Bits(op->attributes.scale));
      continue;
    }
    Builder at(*op);
    Values operands = op->operands();
    operands[1] = at.cast(Opcode::FloatCast, operands[1], Type::F64);
    at.create(Opcode::AtomicAdd, operands, {Type::F64}, {.flags = op->attributes.flags});
    op->erase();
  }
  for (unsigned parameter : parameters)
    kernel.buffer(parameter).layout = {2 * kernel.buffer(parameter).layout.size, {}};
}

bool hasLongLoopSum(const analysis::Evaluator& launch) {
  const auto& loops = launch.slice().loops;
  for (size_t i = 0; i < loops.size(); ++i)
    if (launch.whole()[analysis::side::Loop + i].high >= kShortLoop && !sumsOf(*loops[i].op).empty()) return true;
  return false;
}

void foldLoopSums(Function& kernel) {
  for (Op* loop : collect(kernel.body(), Opcode::Loop))
    if (std::vector<size_t> sums = sumsOf(*loop); !sums.empty()) foldSums(*loop, sums);
}

WideSum::WideSum(runtime::Argument& argument)
    : original_(argument.buffer), memory_(runtime::allocate(2 * original_.bytes)) {
  runtime::fillMemory(memory_.get(), 0, 2 * original_.bytes);
  argument = {reinterpret_cast<uintptr_t>(memory_.get()) + 2 * argument.offset(),
              {memory_.get(), 2 * original_.bytes, original_.name, 2 * original_.elementSize}};
}

/// Where nothing was added, the original keeps its bits: they may belong to a field of another type.
void WideSum::addToOriginal() const {
  runtime::inSlices(original_.bytes, [&](size_t begin, size_t bytes) {
    auto* __restrict sums = reinterpret_cast<uint32_t*>(original_.data + begin);
    const auto* __restrict terms = reinterpret_cast<const double*>(memory_.get() + 2 * begin);
    for (size_t i = 0; i < bytes / sizeof(float); ++i) {
      auto sum = static_cast<float>(std::bit_cast<float>(sums[i]) + terms[i]);
      sums[i] = terms[i] != 0 ? std::bit_cast<uint32_t>(sum) : sums[i];
    }
  });
}

}  // namespace unweave::cpu
