#include "analysis/index/ConstantBounds.h"

#include "analysis/control/Loops.h"
#include "ir/Evaluate.h"
#include "ir/Limits.h"

namespace unweave::analysis {

using namespace ir;
using enum Opcode;

/// Protects the stack from a long chain of operations.
constexpr unsigned kDeepest = 200;

bool isCoordinate(const Op& op) { return op.is(ThreadIdx) || op.is(BlockIdx) || op.is(BlockDim) || op.is(GridDim); }

unsigned extentOperandOf(const Op& coordinate) {
  bool isOfGrid = coordinate.is(BlockIdx) || coordinate.is(GridDim);
  return (isOfGrid ? launch_operand::Grid : launch_operand::Block) + coordinate.attributes.axis;
}

Interval limitsOfExtent(unsigned operand) {
  return {1, operand < launch_operand::Block ? kLargestGrid[operand] : kLargestBlock[operand - launch_operand::Block]};
}

Interval ConstantBounds::of(const Value* value) const {
  if (auto found = known_.find(value); found != known_.end()) return found->second;
  if (!isInteger(value->type()) || depth_ == kDeepest) return Interval::of(value->type());
  if (value->isLiteral()) return Interval::of(value->bits(), value->type());
  ++depth_;
  Interval interval = compute(value);
  --depth_;
  return known_[value] = interval;
}

bool ConstantBounds::fitsSigned(const Op& op) const {
  return op.hasFlag(flag::NoSignedWrap) || !mayWrap(op, of(op.operand(0)), of(op.operand(1)));
}

Interval ConstantBounds::compute(const Value* value) const {
  Interval any = Interval::of(value->type());
  if (auto induction = inductionOf(value)) {
    bool rises = !induction->mayWrap && induction->scale == 1 && isNonNegative(induction->step);
    return rises ? Interval{of(induction->carried.initial()).low, any.high} : any;
  }
  const Op* op = value->op();
  if (!op) return any;
  if (op->is(BlockDim) || op->is(GridDim)) return limitsOfExtent(extentOperandOf(*op));
  if (op->is(ThreadIdx) || op->is(BlockIdx)) return {0, limitsOfExtent(extentOperandOf(*op)).high - 1};
  if (!isEvaluable(*op) || !std::ranges::all_of(op->operands(), isInteger, &Value::type)) return any;
  if (op->is(Select)) return of(op->operand(1)) | of(op->operand(2));
  std::array operands = {of(op->operands().front()), of(op->operands().back())};
  if (op->hasFlag(flag::NoSignedWrap) && (op->is(Add) || op->is(Sub) || op->is(Mul)))
    return resultUnlessWrapped(*op, operands[0], operands[1]);
  return resultOf(*op, std::span(operands).first(op->operands().size()));
}

}  // namespace unweave::analysis
