// The divisors of a flat index are the strides of a mixed radix, and each quotient or remainder is a run of its digits:
//
//   launch n threads {               launch w by n / w threads {
//     x = i % w; y = i / w     =>      i = y * w + x
//     if i < size { ... }              if y < size / w || i < size { ... }
//   }                                }
//
// The added test says nothing new, but it is one that a box can settle.
#include "autodiff/stencil/Unflatten.h"

#include <algorithm>

#include "autodiff/stencil/Axes.h"
#include "autodiff/stencil/ValueNumbering.h"
#include "ir/Expr.h"
#include "ir/Limits.h"
#include "rewrite/guards/LaunchTest.h"

namespace unweave::autodiff::stencil {

using namespace ir;
using enum Opcode;

namespace {

constexpr std::array<int64_t, 3> kBlock = {32, 8, 1};
constexpr int64_t kShortestRow = 16, kTallestGrid = kLargestGrid[1];

Expr divideUp(Expr dividend, Expr divisor) { return (dividend + divisor - 1) / divisor; }

/// Strides are put in this order, and the host checks that each one divides the next.
bool isFiner(const IndexExpr& stride, const IndexExpr& other) {
  auto rank = [](const IndexExpr& expr) {
    std::pair<size_t, int64_t> highest;
    for (const auto& [monomial, factor] : expr.terms()) highest = std::max(highest, {monomial.size(), factor});
    return highest;
  };
  return rank(stride) < rank(other);
}

class Unflattener {
 public:
  Unflattener(Op& launch, const Axis& axis)
      : launch_(launch),
        axis_(axis),
        host_(launch),
        test_(launch),
        strides_{{1, {host_, host_.integer(Type::I32, 1)}}} {}

  std::optional<Substitute> run() {
    for (auto [value, offset] : axis_.uses)
      if (offset == 0) runs_.emplace(value, Run{0, kBeyond});
    walk(launch_.region(), [&](const Op& op) {
      if (auto digits = op.isPure() ? runOf(op) : std::nullopt) runs_.emplace(op.result(), *digits);
    });
    if (strides_.size() < 2 || !orderStrides()) return std::nullopt;
    Op& shaped = emitLaunch();
    return Substitute{shaped, test_.emit()};
  }

 private:
  struct Stride {
    IndexExpr expr;
    Expr value;  ///< An i32 of the host.
  };

  /// The digits from one stride up to another, in units of the first.
  struct Run {
    size_t low, high;
  };
  static constexpr size_t kBeyond = 3;

  std::optional<Run> known(const Value* value) const {
    auto found = runs_.find(value);
    return found == runs_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<Run> runOf(const Op& op) {
    if (op.operands().empty() || bitWidth(op.result()->type()) < 32) return std::nullopt;
    if (op.is(SExt) || op.is(ZExt) || op.is(Trunc)) return known(op.operand(0));
    if (op.is(Sub)) return remainderBySubtraction(op);
    auto division = test_.invariants().divisionOf(op.result());
    auto whole = division ? known(division->dividend) : std::nullopt;
    if (!whole) return std::nullopt;
    // A constant may well pick a colour or a lane instead.
    bool splitsSize = whole->high != kBeyond && !strides_[whole->high].expr.asConstant();
    if (division->divisor->isConstant() && (division->divisor->asInteger() < kShortestRow || splitsSize))
      return std::nullopt;
    // A cut must fall inside the run. Of i % w, the remainder by a multiple of w is not that of i.
    if (whole->high != kBeyond && !isFiner(multipleOf(whole->low, division->divisor), strides_[whole->high].expr))
      return std::nullopt;
    size_t cut = strideAt(whole->low, division->divisor);
    if (cut == kBeyond) return std::nullopt;
    if (division->isRemainder) return Run{whole->low, cut};
    quotients_.emplace_back(op.result(), *division);
    return Run{cut, whole->high};
  }

  /// i - i / w * w
  std::optional<Run> remainderBySubtraction(const Op& op) {
    auto form = [&](Value* value) { return indices_.of(value); };
    for (const auto& [quotient, division] : quotients_)
      if (quotient->type() == op.result()->type() &&
          form(op.result()) == form(division.dividend) - form(quotient) * form(division.divisor))
        return Run{known(division.dividend)->low, known(quotient)->low};
    return std::nullopt;
  }

  IndexExpr multipleOf(size_t unit, Value* divisor) { return strides_[unit].expr * indices_.of(divisor); }

  /// The number of the stride that is `divisor` times another, or kBeyond if there are too many. Only the host can be
  /// sure that two are equal.
  size_t strideAt(size_t unit, Value* divisor) {
    IndexExpr expr = multipleOf(unit, divisor);
    size_t index = std::ranges::find(strides_, expr, &Stride::expr) - strides_.begin();
    if (index == kBeyond) return index;
    Expr product = sizeOf(divisor);
    if (unit != 0) product = times(product, strides_[unit].value);
    if (index == strides_.size()) strides_.push_back({expr, product});
    test_.assume(product.equals(strides_[index].value));
    return index;
  }

  Expr modest(Expr size) {
    test_.assume(size.apply(ULe, kLargestCoordinate));
    if (size.value()->isConstant()) return size.with(host_.integer(Type::I32, size.value()->asInteger()));
    const Op* cast = size.value()->op();
    bool isWidened = cast && (cast->is(SExt) || cast->is(ZExt)) && cast->operand(0)->type() == Type::I32;
    return size.with(isWidened ? cast->operand(0) : host_.resize(size, Type::I32, true));
  }

  Expr sizeOf(Value* invariant) { return modest({host_, test_.onHost(invariant)}); }
  Expr times(Expr a, Expr b) { return modest(a.cast(SExt, Type::I64) * b.cast(SExt, Type::I64)); }

  /// Puts the finer of two strides first. Returns whether every run then ascends.
  bool orderStrides() {
    if (strides_.size() == 3 && isFiner(strides_[2].expr, strides_[1].expr)) {
      std::swap(strides_[1], strides_[2]);
      for (auto& [value, run] : runs_)
        for (size_t* index : {&run.low, &run.high}) *index = std::array{0, 2, 1, 3}[*index];
    }
    return std::ranges::all_of(runs_, [](const auto& entry) { return entry.second.low < entry.second.high; });
  }

  Op& emitLaunch() {
    Expr threads = modest({host_, axis_.emitExtent(launch_)});
    Values shape = launch_.operands();
    if (axis_.blockSize) test_.assume(threads.with(shape[launch_operand::Block]).equals(*axis_.blockSize));
    test_.assume(strides_[1].value >= kShortestRow);
    for (unsigned dimension = 0; dimension < kBlock.size(); ++dimension) {
      Value *&blocks = shape[launch_operand::Grid + dimension], *&size = shape[launch_operand::Block + dimension];
      if (dimension != 0) test_.assume(threads.with(blocks).equals(1) & threads.with(size).equals(1));
      Expr extent = dimension < strides_.size() ? extents_.emplace_back(extentOf(dimension, threads)) : threads.like(1);
      Expr count = divideUp(extent, extent.like(kBlock[dimension]));
      if (dimension != 0) test_.assume(count <= kTallestGrid);
      blocks = count.cast(SExt, Type::I64);
      size = host_.integer(Type::I64, kBlock[dimension]);
    }
    Op& shaped = host_.create(Launch, shape, {}, launch_.attributes);
    emitKernel(Builder::atEnd(shaped.addRegion()).at(launch_.location), threads);
    shaped.moveBefore(launch_);  // past what the host has computed for it
    return shaped;
  }

  Expr extentOf(size_t digit, Expr threads) {
    Expr stride = strides_[digit].value;
    if (digit + 1 == strides_.size()) return divideUp(threads, stride);
    if (digit == 0) return strides_[1].value;
    Expr height = heightOfPlane();
    test_.assume(times(height, stride).equals(strides_[2].value) & (height > 0));
    return height;
  }

  /// In the kernel's own terms if it can be, so that its indices are seen to be those of neighbours.
  Expr heightOfPlane() {
    Values candidates;
    for (const auto& [quotient, division] : quotients_) {
      candidates.push_back(division.divisor);
      if (const Op* product = division.divisor->definedBy(Mul))
        candidates.insert(candidates.end(), product->operands().begin(), product->operands().end());
    }
    auto row = strides_[1].expr.asConstant(), plane = strides_[2].expr.asConstant();
    if (row > 0 && plane) candidates.push_back(host_.integer(Type::I32, *plane / *row));
    for (Value* height : candidates)
      if (indices_.of(height) * strides_[1].expr == strides_[2].expr) return sizeOf(height);
    return strides_[2].value / strides_[1].value;
  }

  void emitKernel(const Builder& top, Value* threads) {
    Expr isInside(top, top.boolean(true));
    for (unsigned dimension = 0; dimension < strides_.size(); ++dimension)
      digits_.push_back(Axis{Axis::Kind::Global, dimension}.emitCoordinate(top));
    for (size_t digit = 0; digit < digits_.size(); ++digit)
      isInside = isInside & (isInside.with(digits_[digit]) < extents_[digit]);
    Builder inside = Builder::atEnd(top.createIf(isInside).region(0));
    Value* index = emitRun(inside, {0, kBeyond});
    Value* isLaunched = orInWholeRow(inside, inside.emit(SLt, {index, threads}), threads);
    const Region& body = inside.createIf(isLaunched).region(0);
    Cloner values(launch_.function());
    values.inlineRegion(launch_.region(), Builder::atEnd(body));

    Builder start = Builder::atStart(body);
    walk(launch_.region(), [&](const Op& op) {
      if (op.isPure()) rewrite(op, *values[op.result()]->op(), start, index);
    });
    for (Op* op : collect(body, [](const Op& op) { return op.isPure() && op.operands().empty(); }))
      op->replaceWith({formerShape(*op)});
  }

  void rewrite(const Op& original, Op& twin, const Builder& start, Value* index) {
    Value* result = twin.result();
    auto use = std::ranges::find(axis_.uses, original.result(), &Axis::Use::value);
    if (auto run = known(original.result())) {
      result->replaceUsesWith(start.resize(emitRun(start, *run), result->type(), true));
    } else if (use != axis_.uses.end()) {
      result->replaceUsesWith(start.resize(Expr(start, index).apply(Add, use->offset), result->type(), true));
    } else if ((original.is(SLt) || original.is(ULt)) && test_.invariants().contains(original.operand(1))) {
      auto compared = known(original.operand(0));
      if (!compared || compared->low != 0 || compared->high != kBeyond) return;
      Builder at(twin);
      Value* test = at.emit(twin.opcode(), twin.operands());
      result->replaceUsesWith(orInWholeRow(at, test, test_.onHost(original.operand(1))));
    }
  }

  /// `test` is whether the flat index is below a limit of the host.
  Value* orInWholeRow(const Builder& at, Value* test, Value* limit) const {
    Value* rows = host_.emit(SDiv, {limit, host_.resize(strides_.back().value, limit->type(), true)});
    return at.emit(Or, {at.emit(SLt, {at.resize(digits_.back(), limit->type(), true), rows}), test});
  }

  Value* emitRun(const Builder& at, Run run) const {
    size_t digit = std::min(run.high, digits_.size()) - 1;
    Value* sum = digits_[digit];
    while (digit-- > run.low)
      sum =
          at.emit(Add, {at.emit(Mul, {sum, extents_[digit]}, flag::NoSignedWrap), digits_[digit]}, flag::NoSignedWrap);
    return sum;
  }

  /// Nothing needs the indices of the thread and its block any more.
  Value* formerShape(const Op& op) const {
    if (op.is(ThreadIdx) || op.is(BlockIdx)) return host_.zero(Type::I32);
    return host_.cast(Trunc, launch_.operand(analysis::extentOperandOf(op)), Type::I32);
  }

  Op& launch_;
  const Axis& axis_;
  Builder host_;
  rewrite::LaunchTest test_;
  Indices indices_{{}};
  std::vector<Stride> strides_;
  std::unordered_map<const Value*, Run> runs_;
  std::vector<std::pair<Value*, analysis::Division>> quotients_;
  std::vector<Expr> extents_;
  Values digits_;
};

}  // namespace

std::optional<Substitute> unflatten(Op& launch) {
  std::vector<Axis> axes = axesOf(launch);
  if (axes.size() != 1 || axes[0].kind != Axis::Kind::Global || axes[0].dimension != 0) return std::nullopt;
  return Unflattener(launch, axes[0]).run();
}

}  // namespace unweave::autodiff::stencil
