// Pure operations. The IR defines each on all operands, which LLVM does not, and inactive lanes hold anything.
#include <cmath>

#include "analysis/block/SharedBytes.h"
#include "cpu/emit/Emit.h"
#include "cpu/math/VectorMath.h"

namespace unweave::cpu {

using namespace ir;

namespace {

Term signedMaximum(LlvmBuilder& code, Type type) { return code.constant(type, (Bits{1} << (bitWidth(type) - 1)) - 1); }

/// Vectors have no integer division, but a double holds any quotient of 32-bit integers well enough to truncate it.
Term quotientByDoubles(Term x, Term y, bool isSigned) {
  auto toDouble = [&](Term term) { return term.cast(isSigned ? Opcode::SToF : Opcode::UToF, Type::F64); };
  return (toDouble(x) / toDouble(y)).cast(isSigned ? Opcode::FToS : Opcode::FToU, x.type);
}

Term divide(const Op& op, Term x, Term y) {
  bool isSigned = op.is(Opcode::SDiv) || op.is(Opcode::SRem);
  Term negates = isSigned ? equal(y, y.like(-1)) : x.code->constant(Type::Bool, false);
  Term safe = select(isZero(y) | negates, y.like(1), y);
  bool useDoubles = (x.isVector() || y.isVector()) && x.type == Type::I32 && !op.operand(1)->isLiteral();
  Term quotient =
      useDoubles ? quotientByDoubles(x, safe, isSigned) : apply(isSigned ? Opcode::SDiv : Opcode::UDiv, {x, safe});
  quotient = select(negates, x.like(0) - x, quotient);
  if (op.is(Opcode::SRem) || op.is(Opcode::URem)) return x - quotient * y;
  return select(isZero(y), x.like(-1), quotient);
}

Term shift(Opcode opcode, Term x, Term distance) {
  Term most = x.like(bitWidth(x.type) - 1), isInRange = apply(Opcode::ULe, {distance, most});
  if (opcode == Opcode::AShr) return apply(opcode, {x, select(isInRange, distance, most)});
  return select(isInRange, apply(opcode, {x, distance}), x.like(0));
}

Term saturate(Opcode opcode, Term x, Type to) {
  LlvmBuilder& code = *x.code;
  bool isSigned = opcode == Opcode::FToS;
  Term limit = code.constant(x.type, floatBits(std::ldexp(1.0, static_cast<int>(bitWidth(to)) - isSigned), x.type));
  Term lowest = isSigned ? apply(Opcode::FNeg, {limit}) : x.like(0);
  Term converted = select(lowest < x, x, lowest).cast(opcode, to);
  converted = select(limit <= x, isSigned ? signedMaximum(code, to) : converted.like(-1), converted);
  return isSigned ? select(equal(x, x), converted, converted.like(0)) : converted;
}

/// A choice by `<` between the two values that it compares is one instruction. A tie gives `x`, which shows at zero.
Term minimumOrMaximum(const Op& op, Term x, Term y) {
  const Value* limit = op.operand(1);
  if (!limit->isConstant() || std::isnan(limit->asFloat()))
    return select(equal(x, x), select(op.is(Opcode::FMin) ? y < x : x < y, y, x), y);
  auto [low, high] = op.is(Opcode::FMin) ? std::pair(x, y) : std::pair(y, x);
  return select(limit->is(0) ? low <= high : low < high, x, y);
}

/// Compares a 64-bit counter with a uniform limit by their distance, which needs only 32 bits in each lane.
Term compareCounter(const Gang& gang, const Op& op) {
  if (op.info().shape != Shape::IntCompare || op.operand(0)->type() != Type::I64) return {};
  bool limitIsFirst = gang.pattern(op.operand(0)).isUniform(), isSigned = op.is(Opcode::SLt) || op.is(Opcode::SLe);
  const Value *counter = op.operand(limitIsFirst), *limit = op.operand(!limitIsFirst);
  int64_t stride = gang.pattern(counter).stride;
  if (!gang.pattern(limit).isUniform() || !gang.kernel.patterns->extendsExactly(counter, isSigned) || stride <= 0 ||
      stride >= INT32_MAX / gang.lanes)
    return {};
  Term first = gang.held(counter), end = gang.held(limit);
  Term distance = select(apply(isSigned ? Opcode::SLe : Opcode::ULe, {first, end}),
                         apply(Opcode::UMin, {end - first, end.like(INT32_MAX)}), end.like(-1));
  std::vector operands = {gang.code.ramp(Type::I32, gang.lanes, stride), distance.resize(Type::I32, true)};
  if (limitIsFirst) std::swap(operands[0], operands[1]);
  return apply(op.is(Opcode::ULt) ? Opcode::SLt : op.is(Opcode::ULe) ? Opcode::SLe : op.opcode(), operands);
}

Term threadIndex(const Gang& gang, const Op& op) {
  const auto& shape = *op.function().blockShape;
  unsigned size = shape[op.attributes.axis], finer = 1;
  for (int64_t axis = 0; axis < op.attributes.axis; ++axis) finer *= shape[axis];
  if (size == 1) return gang.code.i32(0);
  Term thread = gang.firstThread();
  if (!gang.pattern(op.result()).isLinear()) thread = thread + gang.code.ramp(Type::I32, gang.lanes);
  thread = apply(Opcode::UDiv, {thread, thread.like(finer)});
  return finer * size == gang.kernel.threads ? thread : apply(Opcode::URem, {thread, thread.like(size)});
}

}  // namespace

Term computeOn(const Op& op, const std::vector<Term>& operands) {
  Term x = operands.front(), y = operands.back();
  if (op.has(trait::Library)) return emitMath(op.opcode(), operands);
  switch (op.opcode()) {
    case Opcode::SDiv:
    case Opcode::UDiv:
    case Opcode::SRem:
    case Opcode::URem: return divide(op, x, y);
    case Opcode::Shl:
    case Opcode::LShr:
    case Opcode::AShr: return shift(op.opcode(), x, y);
    case Opcode::FMin:
    case Opcode::FMax: return minimumOrMaximum(op, x, y);
    case Opcode::ZeroWinsMul: return select(isNonZero(x) & isNonZero(y), x * y, x.like(0));
    case Opcode::FToS:
    case Opcode::FToU: return saturate(op.opcode(), x, op.result()->type());
    case Opcode::Select: return select(x, operands[1], y);
    case Opcode::PtrAdd: return x + y.resize(Type::I64, true) * op.attributes.scale;
    default: break;
  }
  return op.info().shape == Shape::Cast ? x.cast(op.opcode(), op.result()->type()) : apply(op.opcode(), operands);
}

Term emitValue(Gang& gang, const Op& op) {
  size_t alongAxis = op.attributes.axis * sizeof(uint32_t);
  switch (op.opcode()) {
    case Opcode::ThreadIdx: return threadIndex(gang, op);
    case Opcode::BlockIdx:
      return gang.frameField(Type::I32, offsetof(Frame, blockIdx) + alongAxis) + gang.block() * (alongAxis == 0);
    case Opcode::GridDim: return gang.frameField(Type::I32, offsetof(Frame, gridDim) + alongAxis);
    case Opcode::BlockDim: return gang.code.i32((*op.function().blockShape)[op.attributes.axis]);
    case Opcode::Local: return gang.addressOfLocal(op);
    case Opcode::Tape: return gang.addressOfTape(op);
    case Opcode::Shared:
      return gang.frameField(Type::Ptr, offsetof(Frame, shared)) +
             (offsetOf(op) ? gang[op.operand(1)].lane(0)
                           : gang.code.i64(-analysis::sharedBytesApart(op.function(), &op)));
    default: break;
  }
  bool isLinear = gang.pattern(op.result()).isLinear();
  if (gang.pattern(op.result()).startsAtZero()) return gang.zeroFor(op.result());
  if (Term compared = isLinear ? Term{} : compareCounter(gang, op)) return compared;
  if (Term reduced = isLinear ? emitButterfly(gang, op) : Term{}) return reduced;
  std::vector<Term> operands;
  for (const Value* operand : op.operands()) operands.push_back(isLinear ? gang.held(operand) : gang[operand]);
  return computeOn(op, operands);
}

}  // namespace unweave::cpu
