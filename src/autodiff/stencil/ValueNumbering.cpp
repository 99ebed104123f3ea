#include "autodiff/stencil/ValueNumbering.h"

#include <algorithm>

#include "rewrite/simplify/Fold.h"

namespace unweave::autodiff::stencil {

using namespace ir;
using enum Opcode;

namespace {

Value* replace(Op& op, Value* equal) {
  op.erase();
  return equal;
}

bool ignoresSign(const Op& op) {
  return op.is(FAbs) || ((op.is(FMul) || op.is(Fma)) && op.operand(0) == op.operand(1));
}

}  // namespace

Value* ValueNumbering::intern(Op& op) {
  if (Value* simpler = op.isPure() ? rewrite::fold(op) : nullptr) return replace(op, simpler);
  std::optional<Indices::Form> form = indices_.open(op.result());
  auto position = form && op.result()->type() == Type::I32 ? positionOf(form->expr) : std::nullopt;
  if (position) return replace(op, emit(Builder(op), *position));
  if (ignoresSign(op)) dropSign(op);
  if (op.is(ZeroWinsMul)) reuseOpposites(op);
  return share(op, form);
}

Value* ValueNumbering::emit(const Builder& at, Position position, Type type) {
  Value* value = coordinates_[position.axis];
  auto shared = [&](const Value* made) { return share(*made->op(), indices_.open(made)); };
  if (position.offset != 0) {
    Value* distance = at.integer(Type::I32, std::abs(position.offset));
    value = shared(at.emit(position.offset < 0 ? Sub : Add, {value, distance}, flag::NoSignedWrap));
  }
  return type == Type::I32 ? value : shared(at.cast(SExt, value, type));
}

std::optional<Position> ValueNumbering::positionOf(const IndexExpr& expr) const {
  for (unsigned axis = 0; axis < coordinates_.size() && expr.terms().size() <= 2; ++axis) {
    auto offset = (expr - IndexExpr::atom(axis)).asConstant();
    if (offset && *offset >= -kLargestOffset && *offset <= kLargestOffset) return Position{axis, *offset};
  }
  return std::nullopt;
}

ValueNumbering::Key ValueNumbering::keyOf(const Op& op, Values operands) {
  if (op.has(trait::Commutative)) std::ranges::sort(operands);
  const Attributes& known = op.attributes;
  return {.type = op.result()->type(),
          .opcode = op.opcode(),
          .operands = std::move(operands),
          .attributes = {static_cast<int64_t>(known.flags & ~(flag::Recomputed | flag::Reassociate)), known.axis,
                         known.scale, known.bound}};
}

Value* ValueNumbering::share(Op& op, const std::optional<Indices::Form>& form) {
  Key key = form ? Key{op.result()->type(), {}, {}, form->expr, {form->isExact, op.attributes.bound}}
                 : keyOf(op, op.operands());
  auto [entry, isNew] = available_.try_emplace(std::move(key), op.result());
  if (!isNew) return replace(op, entry->second);
  if (form && !form->isExact) op.attributes.flags &= ~flag::NoSignedWrap;
  history_.push_back(entry);
  return op.result();
}

/// An earlier b - a for a - b, or a multiple of one for the same multiple of the other. A zero keeps its sign.
Value* ValueNumbering::oppositeOf(const Value* value, unsigned depth) const {
  const Op* op = value->op();
  if (!op || depth == 0) return nullptr;
  auto opposite = [&](size_t operand) { return oppositeOf(op->operand(operand), depth - 1); };
  auto earlier = [&](const Values& operands) -> Value* {
    auto found = available_.find(keyOf(*op, operands));
    return found == available_.end() ? nullptr : found->second;
  };
  switch (op->opcode()) {
    case FSub: return earlier({op->operand(1), op->operand(0)});
    case FNeg: return earlier({opposite(0)});
    case FDiv: return earlier({opposite(0), op->operand(1)});
    case FMul:
      if (Value* found = earlier({opposite(0), op->operand(1)})) return found;
      return earlier({op->operand(0), opposite(1)});
    default: return nullptr;
  }
}

/// A flux between two cells often depends on the square of their difference, which they can then share.
void ValueNumbering::dropSign(Op& op) const {
  Value* opposite = oppositeOf(op.operand(0));
  if (!opposite) return;
  Values operands = op.operands();
  std::fill_n(operands.begin(), op.is(FAbs) ? 1 : 2, opposite);
  if (!available_.contains(keyOf(op, operands))) return;
  for (size_t i = 0; i < operands.size(); ++i) op.setOperand(i, operands[i]);
}

/// The sign of a zero does not matter to this product.
void ValueNumbering::reuseOpposites(Op& product) {
  for (size_t i = 0; i < 2; ++i)
    if (Value* opposite = oppositeOf(product.operand(i)))
      product.setOperand(i, intern(*Builder(product).emit(FNeg, {opposite})->op()));
}

}  // namespace unweave::autodiff::stencil
