#include "autodiff/raise/ThreadValues.h"

#include <algorithm>
#include <bit>

#include "ir/Evaluate.h"

namespace unweave::autodiff::raising {

using namespace ir;
using enum Opcode;

namespace {

using Operands = std::vector<const ThreadValues*>;

template <class Formula>
std::vector<Bits> forEachThread(const Operands& operands, const Formula& formula) {
  size_t count = 1;
  for (const ThreadValues* operand : operands) count = std::max(count, operand->offsets.size());
  std::vector<Bits> bits(count);
  for (unsigned thread = 0; thread < count; ++thread) bits[thread] = formula(thread);
  return bits;
}

/// As a summand, whose offsets are signed.
ThreadValues asTerm(ThreadValues value, Type type) {
  if (!value.isKnown()) return value;
  for (Bits& offset : value.offsets) offset = asSigned(offset, type);
  value.zeroBits = bitWidth(Type::I64);
  value.isNatural = true;
  return value;
}

ThreadValues scaled(ThreadValues term, int64_t factor) {
  for (Bits& offset : term.offsets) offset *= factor;
  term.base *= factor;
  term.zeroBits += std::countr_zero(static_cast<Bits>(factor));
  // With a longer stride than a block's, it would wrap in a modest grid.
  bool isShort = factor <= kMostThreadsInBlock &&
                 term.zeroBits < static_cast<unsigned>(std::bit_width(unsigned{kMostThreadsInBlock}));
  term.isNatural &= (factor > 0 && isShort) || term.isKnown();
  return term;
}

ThreadValues added(const ThreadValues& a, const ThreadValues& b) {
  return {.offsets = forEachThread({&a, &b}, [&](unsigned thread) { return a[thread] + b[thread]; }),
          .base = a.base + b.base,
          .varies = a.varies | b.varies,
          .baseVaries = a.baseVaries | b.baseVaries,
          .zeroBits = std::min(a.zeroBits, b.zeroBits),
          .isExact = a.isExact && b.isExact,
          .isNatural = a.isNatural && b.isNatural,
          .array = a.array};
}

std::optional<ThreadValues> computeLinear(const Op& op, const Operands& operands) {
  auto term = [&](size_t i) { return asTerm(*operands[i], op.operand(i)->type()); };
  auto isNumber = [&](size_t i) { return operands[i]->isKnown() && operands[i]->varies == 0; };
  switch (op.opcode()) {
    case Add: return added(term(0), term(1));
    case Sub: return added(term(0), scaled(term(1), -1));
    case PtrAdd: return added(term(0), scaled(term(1), op.attributes.scale));
    case Mul:
      if (!isNumber(0) && !isNumber(1)) return std::nullopt;
      return scaled(term(isNumber(0)), static_cast<int64_t>(term(!isNumber(0))[0]));
    case Shl:
      if (!isNumber(1) || term(1)[0] >= bitWidth(Type::I32)) return std::nullopt;
      return scaled(term(0), int64_t{1} << term(1)[0]);
    case Trunc: return term(0);
    case ZExt:
    case SExt: {
      ThreadValues wide = term(0);
      auto mayCarry = [&](Bits offset) { return offset >> std::min(wide.zeroBits, bitWidth(Type::I32) - 1) != 0; };
      wide.isExact &= std::ranges::none_of(wide.offsets, mayCarry);
      return wide;
    }
    default: return std::nullopt;
  }
}

/// The lane and the warp of a thread in the grid, as in (blockIdx.x * 256 + threadIdx.x) / 32.
std::optional<ThreadValues> computeDigit(const Op& op, const Operands& operands, uint64_t number) {
  if (operands.size() != 2 || !operands[1]->isKnown() || operands[1]->varies != 0) return std::nullopt;
  const ThreadValues& x = *operands[0];
  Bits y = (*operands[1])[0];
  bool isNatural = x.isNatural && std::ranges::all_of(x.offsets, [](Bits offset) { return offset <= UINT16_MAX; });
  bool divides = op.is(UDiv) || (op.is(SDiv) && isNatural), leaves = op.is(URem) || (op.is(SRem) && isNatural);
  if ((divides || leaves) && !std::has_single_bit(y)) return std::nullopt;
  Bits width = op.is(And) ? std::bit_width(y) : divides || leaves ? std::countr_zero(y) : y;
  if (!x.isExact || width > std::min(x.zeroBits, bitWidth(Type::I32) - 2)) return std::nullopt;
  if (op.is(And) || leaves)
    return ThreadValues::known(forEachThread({&x}, [&](unsigned thread) { return x[thread] & (leaves ? y - 1 : y); }));
  if (!divides && !op.is(LShr) && !op.is(AShr)) return std::nullopt;
  Varies high = variesOf(forEachThread({&x}, [&](unsigned thread) { return x[thread] >> width; }));
  return ThreadValues::unknown(op.result()->type(), x.baseVaries | high, number);
}

ThreadValues partlyKnown(std::vector<Bits> truths, ThreadValues unknown) {
  if (std::ranges::count(truths, ThreadValues::kEither) == 0) return ThreadValues::known(std::move(truths));
  unknown.offsets = std::move(truths);
  return unknown;
}

/// `lane == 0 && row < rows` is known to be false in most threads.
ThreadValues computeLogic(const Op& op, const Operands& operands, ThreadValues unknown) {
  const ThreadValues &a = *operands.front(), &b = *operands.back();
  if (op.is(Not) || a.isKnown() || b.isKnown()) unknown.baseVaries = a.baseVaries | b.baseVaries;
  Bits decisive = op.is(Or);
  auto truthIn = [&](unsigned thread) -> Bits {
    if (op.is(Not)) return a[thread] == ThreadValues::kEither ? a[thread] : !a[thread];
    return a[thread] == decisive || b[thread] == decisive ? decisive : std::max(a[thread], b[thread]);
  };
  return partlyKnown(forEachThread(operands, truthIn), std::move(unknown));
}

}  // namespace

ThreadValues ThreadValues::known(std::vector<Bits> bits) {
  Varies varies = variesOf(bits);
  if (varies == 0) bits.resize(1);
  return {.offsets = std::move(bits), .varies = varies};
}

ThreadValues ThreadValues::unknown(Type type, Varies varies, uint64_t number) {
  return {.offsets = {type == Type::Bool ? kEither : 0},
          .base = scrambled(number) | 1,
          .varies = varies,
          .baseVaries = varies};
}

Varies variesOf(const std::vector<Bits>& bits) {
  Varies varies = 0;
  for (unsigned bit = 1; bit < bits.size(); bit *= 2)
    for (unsigned thread = bit; thread < bits.size() && !(varies & bit); thread = (thread + 1) | bit)
      if (bits[thread] != bits[thread ^ bit]) varies |= bit;
  return varies;
}

ThreadValues compute(const Op& op, const Operands& operands, uint64_t number) {
  Type type = op.result()->type();
  Varies varies = 0;
  for (const ThreadValues* operand : operands) varies |= operand->varies;
  ThreadValues unknown = ThreadValues::unknown(type, varies, number);
  if (isFloat(type) || std::ranges::any_of(op.operands(), isFloat, &Value::type)) return unknown;

  if (std::ranges::all_of(operands, &ThreadValues::isKnown) && isEvaluable(op)) {
    std::vector<Bits> bits(operands.size());
    return ThreadValues::known(forEachThread(operands, [&](unsigned thread) {
      for (size_t i = 0; i < bits.size(); ++i) bits[i] = (*operands[i])[thread];
      return evaluate(op, bits);
    }));
  }
  if (type == Type::Bool && (op.is(And) || op.is(Or) || op.is(Not))) return computeLogic(op, operands, unknown);
  if (type < Type::I32 || op.operand(0)->type() < Type::I32) return unknown;
  if (auto digit = computeDigit(op, operands, number)) return *digit;
  std::optional<ThreadValues> linear = computeLinear(op, operands);
  return linear && !linear->isKnown() ? *linear : unknown;
}

ThreadValues interleave(Type type, const std::array<Threads, 2>& threads, const ThreadValues& first,
                        const ThreadValues& second, unsigned count, uint64_t number) {
  std::vector<Bits> sides(count), offsets(count);
  for (unsigned thread = 0; thread < count; ++thread) {
    sides[thread] = threads[1][thread];
    offsets[thread] = (sides[thread] ? second : first)[thread];
  }
  ThreadValues mixed = ThreadValues::unknown(type, first.varies | second.varies | variesOf(sides), number);
  if (type == Type::Bool) return partlyKnown(std::move(offsets), std::move(mixed));
  if (first.isKnown() && second.isKnown()) return ThreadValues::known(std::move(offsets));
  if (first.base != second.base || isFloat(type)) return mixed;
  return {.offsets = std::move(offsets),
          .base = first.base,
          .varies = mixed.varies,
          .baseVaries = first.baseVaries | second.baseVaries,
          .isExact = false,
          .array = first.array};
}

}  // namespace unweave::autodiff::raising
