// Each test of a coordinate against an invariant gets the outcome that most threads are likely to see, and an edge of
// the box moves inward until that is true:
//
//   max(x - 1, 0)    =>  x - 1    for 1 <= x              x == w - 1       =>  false    for x < w - 1
//   x + 2 < w        =>  true     for x < w - 2           (x - 1 + w) % w  =>  x - 1    for 1 <= x < w + 1
//
// A bad guess makes the box small, but never wrong.
#include "autodiff/stencil/Interior.h"

#include <algorithm>

#include "analysis/index/Invariants.h"

namespace unweave::autodiff::stencil {

using namespace ir;
using enum Opcode;
using Side = Edges::Side;

namespace {

constexpr size_t kMostSteps = 12'000;

/// On which side of a limit a test counts a position that equals it.
enum class Tie : uint8_t { Below, Above, Either, Neither };

bool isUnsigned(const Op& op) { return op.is(ULt) || op.is(ULe) || op.is(UMin) || op.is(UMax); }

/// As `pad` is in `x < pad || x >= w - pad`.
bool isMargin(const Value* base) {
  auto isComparison = [](const Op* op) { return op->info().shape == Shape::IntCompare; };
  return std::ranges::any_of(base->users(), [&](const Op* user) {
    return user->is(Sub) && user->operand(1) == base && !user->operand(0)->op() &&
           std::ranges::any_of(user->result()->users(), isComparison);
  });
}

class InteriorCopier {
 public:
  InteriorCopier(const std::vector<Axis>& axes, const Values& thread, const analysis::Slice& steering, Cloner values,
                 const Region& kernel)
      : steering_(steering), kernel_(kernel), values_(std::move(values)), numbering_(thread), edges_(axes.size()) {
    for (unsigned axis = 0; axis < axes.size(); ++axis)
      for (auto [value, offset] : axes[axis].uses) positions_.emplace(value->op(), Position{axis, offset});
  }

  /// Returns what the copy would yield.
  Values copy(const Region& region, const Builder& at) {
    for (const Op* op : region.ops()) {
      if (hasFailed_ |= ++steps_ > kMostSteps; hasFailed_) break;
      Values results = copy(*op, at.at(op->location));
      for (size_t i = 0; i < results.size(); ++i) values_.map(op->result(i), results[i]);
    }
    return mapped(region.yield().operands());
  }

  std::optional<Edges> edges() const { return hasFailed_ ? std::nullopt : std::optional(edges_); }

 private:
  Values mapped(Values values) const {
    for (Value*& value : values) value = values_[value];
    return values;
  }

  Values copy(const Op& op, const Builder& at) {
    if (auto found = positions_.find(&op); found != positions_.end())
      return {numbering_.emit(at, found->second, op.result()->type())};
    if (op.is(If)) return copyBranch(op, at);
    if (op.is(Loop)) return unroll(op, at);
    Op& twin = values_.clone(op, at);
    if (!op.isPure()) return twin.results();
    maySteer_ = steering_.contains(op);
    Value* usual = usualResult(twin);
    if (usual) twin.erase();
    return {usual ? usual : numbering_.intern(twin)};
  }

  Values copyBranch(const Op& branch, const Builder& at) {
    Value* condition = values_[branch.operand(0)];
    if (condition->isLiteral()) return copy(branch.region(condition->bits() ? 0 : 1), at);
    auto side = [&](unsigned index) {
      return [&, index](const Builder& inside) {
        return numbering_.inBranch([&] { return copy(branch.region(index), inside); });
      };
    };
    return at.ifElse(condition, side(0), side(1));
  }

  Values unroll(const Op& loop, const Builder& at) {
    Values state = mapped(loop.operands());
    while (state[0]->is(1) && !hasFailed_ && ++steps_ <= kMostSteps) {
      for (const Value* argument : loop.region().arguments()) values_.map(argument, state[argument->index() + 1]);
      state = copy(loop.region(), at);
    }
    hasFailed_ |= !state[0]->is(0);
    return {state.begin() + 1, state.end()};
  }

  std::optional<Position> positionOf(Value* value) {
    return value->type() == Type::Ptr ? std::nullopt : numbering_.positionOf(numbering_.exprOf(value));
  }

  /// Whether the host can compute it, in a few steps. The kernel is still growing, so Invariants cannot tell.
  bool isInvariant(const Value* value, unsigned steps = 6) const {
    if (!kernel_.defines(value)) return true;
    const Op& op = *value->op();
    return steps != 0 && analysis::canRunOnHost(op) &&
           std::ranges::all_of(op.operands(), [&](const Value* operand) { return isInvariant(operand, steps - 1); });
  }

  std::optional<Limit> limitOf(Value* value) const { return isInvariant(value) ? Limit::of(value) : std::nullopt; }

  void keepNonNegative(Position position) { edges_.keep(Side::Low, position, {}); }

  Value* usualResult(Op& op) {
    switch (op.opcode()) {
      case SLt:
      case ULt: return compare(op, Tie::Above, Tie::Below);
      case SLe:
      case ULe: return compare(op, Tie::Below, Tie::Above);
      case Eq:
      case Ne:
        if (!isBelow(op, 0, Tie::Neither) && !isBelow(op, 1, Tie::Neither)) return nullptr;
        return op.function().boolean(op.is(Ne));
      case SMin:
      case UMin: return clamp(op, true);
      case SMax: return isAbsolute(op) ? unreflected(op) : clamp(op, false);
      case UMax: return clamp(op, false);
      case SRem:
      case URem:
      case And: return unwrapped(op);
      case ZExt: return unreflected(op);
      default: return nullptr;
    }
  }

  /// Whether one operand of a test is a position that stays below the other, or above it.
  std::optional<bool> isBelow(const Op& test, unsigned operand, Tie tie) {
    auto position = positionOf(test.operand(operand));
    auto limit = position ? limitOf(test.operand(1 - operand)) : std::nullopt;
    if (!limit || (isUnsigned(test) && !limit->base && limit->excess < 0)) return std::nullopt;
    auto side = edges_.sideNear(*position, *limit);
    // Equality singles out a border, as in x == w - 1, or else a point that may be anywhere.
    if (!side && maySteer_ && (tie != Tie::Neither || (limit->base && limit->excess < position->offset)))
      side = limit->base && isMargin(limit->base) ? Side::Low : Side::High;
    if (!side) return std::nullopt;
    limit->excess += tie == Tie::Below || tie == (side == Side::High ? Tie::Either : Tie::Neither);
    edges_.keep(*side, *position, *limit);
    if (isUnsigned(test)) keepNonNegative(*position);
    return side == Side::High;
  }

  Value* compare(const Op& op, Tie ofLeft, Tie ofRight) {
    if (auto below = isBelow(op, 0, ofLeft)) return op.function().boolean(*below);
    auto below = isBelow(op, 1, ofRight);
    return below ? op.function().boolean(!*below) : nullptr;
  }

  Value* clamp(const Op& op, bool takesLesser) {
    for (unsigned operand : {0, 1})
      if (auto below = isBelow(op, operand, Tie::Either))
        return op.operand(*below == takesLesser ? operand : 1 - operand);
    return nullptr;
  }

  static bool isAbsolute(const Op& op) {
    const Op* negation = op.operand(1)->definedBy(Sub);
    return negation && negation->operand(0)->is(0) && negation->operand(1) == op.operand(0);
  }

  /// Of an operation that leaves its first operand as it is, unless that is negative.
  Value* unreflected(Op& op) {
    auto position = positionOf(op.operand(0));
    if (!position || edges_.sideNear(*position, {}) != Side::Low) return nullptr;
    keepNonNegative(*position);
    return numbering_.emit(Builder(op), *position, op.result()->type());
  }

  /// Of a remainder or a mask that makes an axis periodic.
  Value* unwrapped(Op& op) {
    auto period = limitOf(op.operand(1));
    if (!period) return nullptr;
    bool isMask = op.is(And);
    period->excess += isMask;
    if (isMask && !period->base && !std::has_single_bit(static_cast<uint64_t>(period->excess))) return nullptr;
    IndexExpr dividend = numbering_.exprOf(op.operand(0));
    for (int turns : {1, 0}) {
      auto position = numbering_.positionOf(dividend - (numbering_.exprOf(op.operand(1)) + isMask) * turns);
      if (!position || std::abs(position->offset) > kWidestBorder) continue;
      // The remainder of the coordinate itself is more likely to split it than to wrap it.
      auto side = edges_.sideNear(*position, *period);
      if (side ? side == Side::Low : !maySteer_ || (position->offset == 0 && turns == 0)) return nullptr;
      if (isMask && period->base) edges_.requireMask(op.operand(1));
      keepNonNegative(*position);
      edges_.keep(Side::High, *position, *period);
      return numbering_.emit(Builder(op), *position, op.result()->type());
    }
    return nullptr;
  }

  const analysis::Slice& steering_;
  const Region& kernel_;  ///< The one that holds the copy.
  Cloner values_;
  ValueNumbering numbering_;
  Edges edges_;
  std::unordered_map<const Op*, Position> positions_;
  size_t steps_ = 0;
  bool maySteer_ = false;  ///< Whether the operation at hand may add an edge.
  bool hasFailed_ = false;
};

}  // namespace

std::optional<Edges> copyInterior(const Region& kernel, const Builder& at, const std::vector<Axis>& axes,
                                  const Values& thread, const analysis::Slice& steering, Cloner values) {
  InteriorCopier copier(axes, thread, steering, std::move(values), *thread.front()->region());
  copier.copy(kernel, at);
  return copier.edges();
}

}  // namespace unweave::autodiff::stencil
