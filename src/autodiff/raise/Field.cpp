#include "autodiff/raise/Field.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace unweave::autodiff::raising {

using namespace ir;
using enum Opcode;

namespace {

Number numberOf(double real) { return {Residue::of(real), real}; }

/// Counts are tried at 0, at 1 and above, which takes each way through a comparison with a constant from 0 to 1.
std::optional<Number> compare(Opcode opcode, const std::array<const Number*, 3>& inputs, bool hasSmallConstant) {
  if (!inputs[0]->real || !inputs[1]->real || !hasSmallConstant) return std::nullopt;
  double a = *inputs[0]->real, b = *inputs[1]->real;
  switch (opcode) {
    case Eq:
    case FEq: return numberOf(a == b);
    case Ne:
    case FNe: return numberOf(a != b);
    case SLt:
    case ULt:
    case FLt: return numberOf(a < b);
    case SLe:
    case ULe:
    case FLe: return numberOf(a <= b);
    case SMax:
    case UMax:
    case FMax: return numberOf(std::max(a, b));
    default: return std::nullopt;
  }
}

std::optional<Number> computeStep(const Op& op, const std::array<const Number*, 3>& inputs) {
  const Number &a = *inputs[0], &b = inputs[1] ? *inputs[1] : a;
  bool areReal = a.real && b.real;
  switch (op.opcode()) {
    case Add:
      if (!areReal || bitWidth(op.result()->type()) < bitWidth(Type::I32)) return std::nullopt;
      [[fallthrough]];
    case FAdd:
      // A negative term would move the point at which a later comparison turns.
      if (areReal && *a.real >= 0 && *b.real >= 0) return Number{a.residue + b.residue, *a.real + *b.real};
      return Number{a.residue + b.residue};
    case FSub: return Number{a.residue - b.residue};
    case FNeg: return Number{-a.residue};
    case FMul:
    case ZeroWinsMul: return Number{a.residue * b.residue};
    case FDiv: return Number{a.residue / b.residue};
    case Fma: return Number{a.residue * b.residue + inputs[2]->residue};
    case FloatCast: return a;
    case SToF:
    case UToF:
    case ZExt:
    case SExt: return a.real && *a.real >= 0 && op.operand(0)->type() != Type::Bool ? std::optional(a) : std::nullopt;
    case Not:
    case And:
    case Or:
      if (!areReal || op.result()->type() != Type::Bool) return std::nullopt;
      return numberOf(op.is(Not) ? 1 - *a.real : op.is(And) ? *a.real * *b.real : std::max(*a.real, *b.real));
    default: {
      auto isSmall = [](const Value* value) {
        double real = isFloat(value->type()) ? value->asFloat() : static_cast<double>(value->asInteger());
        return value->isConstant() && real >= 0 && real <= 1;
      };
      return compare(op.opcode(), inputs, std::ranges::any_of(op.operands(), isSmall));
    }
  }
}

}  // namespace

uint64_t Residue::times(uint64_t a, uint64_t b) {
  __extension__ using Wide = unsigned __int128;
  constexpr unsigned kBits = 61;
  auto fold = [](Wide x) { return (x >> kBits) * ((uint64_t{1} << kBits) - kPrime) + x % (Wide{1} << kBits); };
  return b == 1 ? a : static_cast<uint64_t>(fold(fold(Wide{a} * b))) % kPrime;
}

Residue Residue::of(double number) {
  if (!std::isfinite(number)) return {0, 0};
  int exponent = 0;
  constexpr int kDigits = std::numeric_limits<double>::digits;
  auto digits = static_cast<uint64_t>(std::ldexp(std::frexp(std::abs(number), &exponent), kDigits));
  if (digits == 0) return 0;
  int zeros = std::countr_zero(digits);
  exponent += zeros - kDigits;
  Residue power = 1, magnitude = digits >> zeros;
  for (int i = 0; i < std::abs(exponent); ++i) power = power + power;
  magnitude = exponent < 0 ? magnitude / power : magnitude * power;
  return number < 0 ? -magnitude : magnitude;
}

uint64_t randomFor(const Trace& trace, InstanceId leaf, unsigned thread) {
  return scrambled(uint64_t{leaf} * kMostThreadsInBlock + (thread & trace.instances[leaf].values.varies));
}

Number constantOf(const Instance& instance, unsigned thread) {
  Bits bits = instance.values.isKnown() ? instance.values[thread] : instance.leaf.value->bits();
  if (isFloat(instance.type)) return numberOf(asDouble(bits, instance.type));
  return numberOf(instance.type == Type::Bool ? bits != 0 : static_cast<double>(asSigned(bits, instance.type)));
}

std::optional<std::vector<Residue>> evaluateCone(const Trace& trace, const Cone& cone,
                                                 const std::function<Number(InstanceId, unsigned)>& leafAt) {
  std::vector<Number> numbers;
  numbers.reserve(cone.steps.size());
  for (const Cone::Step& step : cone.steps) {
    const Node& node = trace.nodes[step.node];
    std::array<const Number*, 3> inputs{};
    for (size_t i = 0; i < inputs.size() && step.inputs[i] != kNone; ++i) inputs[i] = &numbers[step.inputs[i]];
    std::optional<Number> number;
    if (step.isLeaf) {
      number = leafAt(node.instance, node.thread);
    } else if (node.kind == Node::Constant) {
      number = constantOf(trace.instances[node.instance], 0);
    } else if (node.kind == Node::Compute) {
      number = computeStep(*trace.instances[node.instance].op, inputs);
    } else if (node.kind == Node::Choice ? inputs[0]->real.has_value() : inputs[0]->residue == inputs[1]->residue) {
      number = *inputs[node.kind == Node::Either ? 0 : inputs[0]->real == 0 ? 2 : 1];
    }
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  std::vector<Residue> results;
  results.reserve(cone.results.size());
  for (uint32_t step : cone.results) results.push_back(step == kNone ? 0 : numbers[step].residue);
  return results;
}

}  // namespace unweave::autodiff::raising
