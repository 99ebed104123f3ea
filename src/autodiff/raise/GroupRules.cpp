// Each derivative is a product with a slope of the thread's own, and then a linear step among the threads. Reverse mode
// takes the transposed step first, and then the product.
//
//                        slope                                   step                 transposed
//   reduce_add x         1                                       reduce_add           reduce_add, or a broadcast
//   reduce_max x         its share, 1 for a lone winner          reduce_add           reduce_add
//   reduce_mul x         the product of the others               reduce_add           reduce_add, or a broadcast
//   scan_add x           1                                       scan_add             the other way
//   scan_mul a           the product before the thread           scan_affine a        the other way
//   scan_affine a, b     by a, the h before the thread; by b, 1  scan_affine a        the other way
//
// Nothing is divided, so factors may be zero.
#include "autodiff/raise/GroupRules.h"

#include "analysis/control/Groups.h"
#include "autodiff/Chain.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

constexpr unsigned kFirstFloat = 2;

/// Another operation on the groups of `op`.
Value* emitLike(const Builder& at, const Op& op, Opcode opcode, Values operands, Attributes attributes) {
  operands.insert(operands.begin(), {op.operand(0), op.operand(1)});
  return at.create(opcode, operands, {op.result()->type()}, std::move(attributes)).result();
}

/// Null for 1.
Value* slopeOf(Op& op, unsigned operand) {
  Builder at = Builder::after(op);
  Values floats(op.operands().begin() + kFirstFloat, op.operands().end());
  auto again = [&](Opcode opcode, flag::Set flags) { return emitLike(at, op, opcode, floats, {.flags = flags}); };
  if (analysis::isExtremumOfGroup(op)) {
    Attributes attributes = op.attributes;
    attributes.flags = flag::Share;
    return emitLike(at, op, op.opcode(), floats, attributes);
  }
  if (op.is(ReduceMul)) {
    Value* before = again(ScanMul, flag::Exclusive);
    return at.emit(ZeroWinsMul, {before, again(ScanMul, flag::Exclusive | flag::Transposed)});
  }
  if (op.is(ReduceAdd) || op.is(ScanAdd) || operand != kFirstFloat) return nullptr;
  return op.hasFlag(flag::Exclusive) ? op.result() : again(op.opcode(), op.attributes.flags | flag::Exclusive);
}

Value* times(const Builder& at, Value* derivative, Value* slope) {
  return slope ? at.emit(ZeroWinsMul, {derivative, slope}) : derivative;
}

Value* step(const Builder& at, const Op& op, Value* term) {
  if (analysis::isExtremumOfGroup(op)) return emitLike(at, op, ReduceAdd, {term}, {});
  if (op.is(ReduceAdd) || op.is(ReduceMul)) return emitLike(at, op, ReduceAdd, {term}, op.attributes);
  if (op.is(ScanAdd)) return emitLike(at, op, ScanAdd, {term}, op.attributes);
  return emitLike(at, op, ScanAffine, {op.operand(kFirstFloat), term}, op.attributes);
}

Value* transposedStep(const Builder& at, const Op& op, Value* adjoint) {
  if (analysis::isExtremumOfGroup(op)) return step(at, op, adjoint);
  Attributes attributes = op.attributes;
  if (op.is(ReduceAdd) || op.is(ReduceMul)) {
    attributes.flags = (op.hasFlag(flag::ToOne) ? flag::FromOne : 0) | (op.hasFlag(flag::FromOne) ? flag::ToOne : 0);
    return emitLike(at, op, ReduceAdd, {adjoint}, attributes);
  }
  attributes.flags ^= flag::Transposed;
  if (op.is(ScanAdd)) return emitLike(at, op, ScanAdd, {adjoint}, attributes);
  Value* factor = op.operand(kFirstFloat);
  if (op.hasFlag(flag::Exclusive)) return emitLike(at, op, ScanAffine, {factor, adjoint}, attributes);
  // g = adjoint + a' * g', where the primes are of the next thread.
  attributes.flags |= flag::Exclusive;
  return sum(at, adjoint, emitLike(at, op, ScanAffine, {factor, times(at, adjoint, factor)}, attributes));
}

}  // namespace

Value* tangentOfGroup(const Builder& at, Op& op, const std::function<Value*(Value*)>& tangentOf) {
  Value* term = nullptr;
  for (unsigned i = kFirstFloat; i < op.operands().size(); ++i)
    if (Value* tangent = tangentOf(op.operand(i))) term = sum(at, term, times(at, tangent, slopeOf(op, i)));
  return term ? step(at, op, term) : nullptr;
}

std::vector<std::pair<Value*, Value*>> adjointsOfGroup(const Builder& at, Op& op, Value* adjoint) {
  Value* term = transposedStep(at, op, adjoint);
  std::vector<std::pair<Value*, Value*>> adjoints;
  for (unsigned i = kFirstFloat; i < op.operands().size(); ++i)
    adjoints.emplace_back(op.operand(i), times(at, term, slopeOf(op, i)));
  return adjoints;
}

}  // namespace unweave::autodiff
