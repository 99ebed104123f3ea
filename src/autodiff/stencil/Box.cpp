#include "autodiff/stencil/Box.h"

#include <algorithm>

#include "ir/Expr.h"
#include "rewrite/guards/LaunchTest.h"

namespace unweave::autodiff::stencil {

using namespace ir;
using enum Opcode;

namespace {

Value* plus(const Builder& at, Value* value, int64_t amount, flag::Set flags = 0) {
  if (value->isConstant()) return at.integer(value->type(), value->asInteger() + amount);
  if (amount == 0) return value;
  return at.emit(amount < 0 ? Sub : Add, {value, at.integer(value->type(), std::abs(amount))}, flags);
}

}  // namespace

Value* Box::emitContains(const Builder& at, const Values& thread, const Offset& beginBy, const Offset& endBy) const {
  Value* all = nullptr;
  auto require = [&](Value* test) { all = all ? at.emit(And, {all, test}) : test; };
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    Value* begin = plus(at, ranges[axis].begin, beginBy[axis], flag::NoSignedWrap);
    if (!begin->is(0)) require(at.emit(SLe, {begin, thread[axis]}));
    require(at.emit(SLt, {thread[axis], plus(at, ranges[axis].end, endBy[axis], flag::NoSignedWrap)}));
  }
  return all;
}

std::optional<Limit> Limit::of(Value* invariant) {
  if (bitWidth(invariant->type()) < 32 || invariant->isUndefined()) return std::nullopt;
  if (invariant->isConstant()) {
    int64_t number = invariant->asInteger();
    if (number < -kLargestOffset || number > kLargestCoordinate) return std::nullopt;
    return Limit{nullptr, number};
  }
  const Op* op = invariant->op();
  std::optional<int64_t> step;
  if (op && (op->is(SExt) || op->is(ZExt) || op->is(Trunc))) step = 0;
  if (op && (op->is(Add) || op->is(Sub)) && op->operand(1)->isConstant()) {
    int64_t number = op->operand(1)->asInteger();
    if (number >= -kLargestOffset && number <= kLargestOffset) step = op->is(Add) ? number : -number;
  }
  std::optional<Limit> inner = step ? of(op->operand(0)) : std::nullopt;
  if (!inner || !inner->base || std::abs(inner->excess) > kLargestOffset) return Limit{invariant};
  inner->excess += *step;
  inner->leastBase = std::max(inner->leastBase, -inner->excess);
  return inner;
}

Edges::Edges(size_t axes) {
  for (unsigned axis = 0; axis < axes; ++axis) edges_.push_back({axis, Side::Low, {}});
}

std::optional<Edges::Side> Edges::sideNear(Position position, Limit limit) const {
  int64_t excess = limit.excess - position.offset;
  if (!limit.base && excess <= kWidestBorder) return Side::Low;
  for (const Edge& edge : edges_)
    if (edge.axis == position.axis && edge.limit.base == limit.base && (limit.base || edge.side == Side::High) &&
        std::abs(excess - edge.limit.excess) <= kWidestBorder)
      return edge.side;
  return std::nullopt;
}

void Edges::keep(Side side, Position position, Limit limit) {
  limit.excess -= position.offset;
  for (Edge& edge : edges_) {
    if (edge.axis != position.axis || edge.side != side || edge.limit.base != limit.base) continue;
    auto [lesser, greater] = std::minmax({edge.limit.excess, limit.excess});
    edge.limit = {limit.base, side == Side::Low ? greater : lesser, std::max(edge.limit.leastBase, limit.leastBase)};
    return;
  }
  edges_.push_back({position.axis, side, limit});
}

std::pair<Box, Value*> Edges::emitBox(Op& launch, const std::vector<Axis>& axes, const Offset& before,
                                      const Offset& after) const {
  Builder host(launch);
  rewrite::LaunchTest test(launch);
  std::set<const Value*> tested;
  // The size as an i32, which is right if the test passes.
  auto modest = [&](Value* size, int64_t least) {
    if (least > 0) test.assume(Expr(host, size) >= least);
    if (tested.insert(size).second) test.assume(Expr(host, size).apply(ULe, kLargestCoordinate));
    return host.resize(size, Type::I32, true);
  };
  Box box;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    Value* extent = modest(axes[axis].emitExtent(launch), 0);
    box.ranges.push_back({host.integer(Type::I32, before[axis]), plus(host, extent, -after[axis])});
    if (auto size = axes[axis].blockSize)
      test.assume(Expr(host, launch.operand(launch_operand::Block + axes[axis].dimension)).equals(*size));
  }
  for (const auto& [axis, side, limit] : edges_) {
    Value* base = limit.base ? modest(test.onHost(limit.base), limit.leastBase) : host.zero(Type::I32);
    Value *&bound = side == Side::Low ? box.ranges[axis].begin : box.ranges[axis].end,
          *edge = plus(host, base, limit.excess);
    bool isConstant = side == Side::Low && bound->isConstant() && edge->isConstant();
    bound = isConstant ? std::ranges::max({bound, edge}, {}, &Value::asInteger)
                       : host.emit(side == Side::Low ? SMax : SMin, {bound, edge});
  }
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    auto [begin, end] = box.ranges[axis];
    if (begin->definedBy(SMax)) begin->name = axes[axis].name() + "_begin";
    if (end->op()) end->name = axes[axis].name() + "_end";
    test.assume(host.emit(SLt, {begin, end}));
  }
  for (Value* invariant : masks_) {
    Expr mask(host, test.onHost(invariant));
    test.assume((mask & (mask + 1)).equals(0));
  }
  return {std::move(box), test.emit()};
}

}  // namespace unweave::autodiff::stencil
