#include "check/interpreter/Cell.h"

#include <array>

#include "ir/Evaluate.h"

namespace unweave::check {
namespace {

using enum ir::Opcode;

/// An address stays in its array when it is moved by a plain number, or rounded down by a mask.
Origin originOf(const ir::Op& op, const Cell& a, const Cell& b) {
  auto isMask = [](const Cell& cell) { return !cell.origin && static_cast<int64_t>(cell.bits) < 0; };
  switch (op.opcode()) {
    case PtrAdd:
    case PtrToInt:
    case IntToPtr: return a.origin;
    case Add: return a.origin && b.origin ? 0 : a.origin | b.origin;
    case Sub: return b.origin ? 0 : a.origin;
    case And: return isMask(b) ? a.origin : isMask(a) ? b.origin : 0;
    default: return 0;
  }
}

/// Whether this operand fixes the result, whatever the other is.
bool decides(const ir::Op& op, const Cell& operand) {
  ir::Type type = op.result()->type();
  switch (op.opcode()) {
    case And:
    case Mul: return operand.bits == 0;
    case Or: return operand.bits == ir::truncated(~ir::Bits{0}, type);
    case ZeroWinsMul: return ir::asDouble(operand.bits, type) == 0;
    default: return false;
  }
}

Taint taintOf(const ir::Op& op, std::span<const Cell> operands) {
  Taint taint = 0;
  for (const Cell& operand : operands) {
    if (!operand.taint && decides(op, operand)) return 0;
    if (!taint) taint = operand.taint;
  }
  return taint;
}

}  // namespace

Cell evaluate(const ir::Op& op, std::span<const Cell> operands) {
  if (op.is(Select)) {
    Cell chosen = operands[operands[0].bits ? 1 : 2];
    bool isMoot = operands[1].bits == operands[2].bits && !operands[1].taint && !operands[2].taint;
    if (operands[0].taint && !isMoot) chosen.taint = operands[0].taint;
    return chosen;
  }
  std::array<ir::Bits, 3> bits{};
  Cell any;
  for (size_t i = 0; i < operands.size(); ++i) {
    bits[i] = operands[i].bits;
    any.origin |= operands[i].origin;
    any.taint |= operands[i].taint;
  }
  return {ir::evaluate(op, std::span(bits).first(operands.size())),
          any.origin ? originOf(op, operands.front(), operands.back()) : 0, any.taint ? taintOf(op, operands) : 0};
}

}  // namespace unweave::check
