//   a = zmul g, p              s = zmul q, r
//   b = zmul g, q       =>     t = fadd p, s
//   c = zmul b, r              d = zmul g, t
//   d = fadd a, c
//
// The slope does not wait for the adjoint, and neighbours in a stencil can often share it.
#include "transform/FactorAdjoints.h"

#include <algorithm>

#include "ir/Builder.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;

namespace {

/// adjoint * scale * partials, along operations that nothing else uses. A `zmul` has its adjoint first.
struct Path {
  Path(Value* term, const Op& sum) : adjoint(term) {
    for (const Op* user = &sum; adjoint->op() && adjoint->region() == &sum.parent(); adjoint = user->operand(0)) {
      if (std::ranges::count(adjoint->users(), user) != std::ssize(adjoint->users()) || !take(*adjoint->op())) break;
      user = steps.emplace_back(adjoint->op());
    }
  }

  Value* emitSlope(const Builder& at) const {
    Value* slope = partials.front();
    for (size_t i = 1; i < partials.size(); ++i) slope = at.emit(ZeroWinsMul, {partials[i], slope});
    return scale == 1 ? slope : at.emit(FMul, {slope, at.number(slope->type(), scale)}, flag::Contract);
  }

  Value* adjoint;
  double scale = 1;
  Values partials;
  std::vector<Op*> steps;  ///< Last first.

 private:
  bool take(const Op& op) {
    if (op.is(FNeg) || (op.is(FAdd) && op.operand(0) == op.operand(1))) {
      scale *= op.is(FNeg) ? -1 : 2;
      return true;
    }
    if (!op.is(ZeroWinsMul) || op.operand(0) == op.operand(1)) return false;
    Value* partial = op.operand(1);
    for (; partial->definedBy(FNeg); scale = -scale) partial = partial->op()->operand(0);
    partials.push_back(partial);
    return true;
  }
};

void factor(Op& sum) {
  if (sum.operand(0) == sum.operand(1)) return;
  Path left(sum.operand(0), sum), right(sum.operand(1), sum);
  if (left.adjoint != right.adjoint || left.partials.empty() || right.partials.empty()) return;
  Builder at(sum);
  Value* slope = at.emit(FAdd, {left.emitSlope(at), right.emitSlope(at)}, flag::Contract);
  Value* product = at.emit(ZeroWinsMul, {left.adjoint, slope});
  product->name = sum.result()->name;
  sum.replaceWith({product});
  for (const Path* path : {&left, &right}) std::ranges::for_each(path->steps, &Op::erase);
}

}  // namespace

void factorAdjoints(Function& derivative) {
  // The sums of the replay have been fused already, and have lost the flag.
  for (Op* sum : collect(derivative.body(), [](const Op& op) { return op.is(FAdd) && op.hasFlag(flag::Contract); }))
    factor(*sum);
}

}  // namespace unweave::transform
