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

#include <cmath>

#include "analysis/control/Groups.h"
#include "autodiff/Chain.h"
#include "ir/Expr.h"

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

/// The product before a thread may underflow and that after it overflow, though no step of the source's tree does. So
/// powers of two are first taken out of the factors, such that all the running products stay near 1.
Value* productOfOthers(const Builder& at, const Op& op) {
  // Sums of logarithms in such steps are exact.
  constexpr double kSteps = 64;
  Expr x(at, op.operand(kFirstFloat));
  auto over = [&](Opcode opcode, Value* term, flag::Set flags) {
    return x.with(emitLike(at, op, opcode, {term}, {.flags = flags}));
  };
  Expr size = (x.apply(FAbs).apply(Log2) * kSteps).apply(Rint) * (1 / kSteps);
  size = select(size.apply(FAbs) < INFINITY, size, x.like(0));
  Expr before = over(ScanAdd, size, flag::Exclusive), power = (before + size).apply(Rint) - before.apply(Rint);
  Expr factor = x.apply(Ldexp, -power), earlier = over(ScanMul, factor, flag::Exclusive);
  Expr others = earlier.apply(ZeroWinsMul, over(ScanMul, factor, flag::Exclusive | flag::Transposed));
  return others.apply(Ldexp, over(ReduceAdd, power, 0) - power);
}

/// Null for 1.
Value* slopeOf(Op& op, unsigned operand) {
  Builder at = Builder::after(op);
  Values floats(op.operands().begin() + kFirstFloat, op.operands().end());
  if (analysis::isExtremumOfGroup(op)) {
    Attributes attributes = op.attributes;
    attributes.flags = flag::Share;
    return emitLike(at, op, op.opcode(), floats, attributes);
  }
  if (op.is(ReduceMul)) return productOfOthers(at, op);
  if (op.is(ReduceAdd) || op.is(ScanAdd) || operand != kFirstFloat) return nullptr;
  if (op.hasFlag(flag::Exclusive)) return op.result();
  return emitLike(at, op, op.opcode(), floats, {.flags = op.attributes.flags | flag::Exclusive});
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
