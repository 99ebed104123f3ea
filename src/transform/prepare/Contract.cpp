#include "transform/prepare/Contract.h"

#include "ir/Builder.h"

namespace unweave::transform {

using namespace ir;

namespace {

/// A product with other users would have to be computed twice.
const Op* fusableProduct(const Value* value) {
  const Op* product = value->definedBy(Opcode::FMul);
  return product && product->hasFlag(flag::Contract) && value->users().size() == 1 ? product : nullptr;
}

void fuse(Op& sum) {
  for (unsigned side : {0, 1}) {
    const Op* product = fusableProduct(sum.operand(side));
    if (!product) continue;
    Builder at(sum);
    Values operands = {product->operand(0), product->operand(1), sum.operand(1 - side)};
    if (sum.is(Opcode::FSub)) {
      Value*& negated = operands[side == 0 ? 2 : 1];
      negated = at.emit(Opcode::FNeg, {negated});
    }
    Op* unused = sum.operand(side)->op();
    sum.replaceWith({at.emit(Opcode::Fma, operands, sum.attributes.flags & flag::PartialSum)});
    unused->erase();
    return;
  }
}

}  // namespace

void contractMultiplyAdds(Function& function) {
  auto isFusableSum = [](const Op& op) {
    return (op.is(Opcode::FAdd) || op.is(Opcode::FSub)) && op.hasFlag(flag::Contract);
  };
  for (Op* sum : collect(function.body(), isFusableSum)) fuse(*sum);
  walk(function.body(), [](Op& op) { op.attributes.flags &= ~(flag::Contract | flag::Reassociate); });
}

}  // namespace unweave::transform
