// Random reversed stencils, to be run by Enumeration.h. Every float is a small whole number, so sums are exact.
#pragma once

#include "ir/Expr.h"
#include "support/IndexKernel.h"

namespace unweave::test {

/// Each thread takes its element of `d_out` and adds multiples of it to its neighbours in `d_u`. Weights and guards
/// depend on quotients and remainders of the coordinates, and of each other.
class StencilKernel {
 public:
  explicit StencilKernel(unsigned seed)
      : host_(ir::parse(R"(func @f(%d_u: ptr<f64> noalias, %d_out: ptr<f64> noalias,
                                   %gx: i64, %gy: i64, %bx: i64, %by: i64, %w: i32, %h: i32, %p: i32) {
          launch %gx, %gy, 1:i64, %bx, %by, 1:i64, 0:i64 {
          }
        })")),
        dice_(seed),
        at_(ir::Builder::atEnd(host_->body().front().region())),
        type_(dice_.chance(0.75) ? Type::I32 : Type::I64),
        isFlat_(dice_.chance(0.7)),
        fixedWidth_(dice_.oneOf({0, 0, 0, 16})),
        w_(fixedWidth_ ? constant(fixedWidth_) : size(0)),
        h_(size(1)),
        p_(size(2)) {
    isFlat_ ? splitFlatIndex() : guardAxes();
    for (int64_t count = dice_.oneOf({0, 1, 1, 1, 2, 3}); count > 0; --count) addPart();
    Value* from = at_.ptrAdd(host_->parameter(1), indexOf(axes_), 8);
    Value* adjoint = at_.emit(AtomicExchange, {from, at_.zero(Type::F64), at_.boolean(true)});
    for (int64_t count = 2 + dice_.below(3); count > 0; --count) addTap(adjoint);
  }

  ir::Function& host() const { return *host_; }

  std::vector<int64_t> drawArguments() {
    int64_t w = fixedWidth_ ? fixedWidth_ : dice_.oneOf({16, 16, 16, 17, 20, 32, 7, 1}), h = dice_.oneOf({1, 3, 4, 6});
    int64_t p = dice_.oneOf<int64_t>({w, 2 * w, 2 * w, 3 * w, w * h, 2 * w * h, w / 2, 16, 3, 0, -w});
    int64_t bx = dice_.oneOf({8, 8, 5}), by = isFlat_ ? 1 : 2, spare = dice_.oneOf({0, 0, 1, -1});
    int64_t gx = ((isFlat_ ? w * h * (axes_.size() == 3 ? kDepth : 1) : w) + bx - 1) / bx + spare;
    return {0, IndexKernel::kOtherBuffers, gx, isFlat_ ? 1 : (h + 1) / 2, bx, by, w, h, p};
  }

 private:
  using Expr = ir::Expr;
  using Value = ir::Value;
  using Type = ir::Type;
  using enum ir::Opcode;

  struct Axis {
    Expr place, length;
  };
  static constexpr int64_t kDepth = 3;

  Expr constant(int64_t number) const { return {at_, at_.integer(type_, number)}; }
  Expr size(size_t which) const { return {at_, at_.resize(host_->parameter(6 + which), type_, true)}; }
  Expr exactly(ir::Opcode opcode, Value* a, Value* b) const {
    return {at_, at_.emit(opcode, {a, b}, ir::flag::NoSignedWrap)};
  }
  Expr quotient(Expr a, Expr b) { return a.apply(dice_.chance(0.8) ? SDiv : UDiv, b); }
  Expr remainder(Expr a, Expr b) {
    return dice_.chance(0.2) ? a - quotient(a, b) * b : a.apply(dice_.chance(0.8) ? SRem : URem, b);
  }
  void enter(Value* test) { at_ = ir::Builder::atEnd(at_.createIf(test).region(0)); }

  Expr coordinate(unsigned axis) {
    auto along = [&](ir::Opcode opcode) { return Expr(at_, at_.resize(at_.coordinate(opcode, axis), type_, false)); };
    parts_.push_back(along(BlockIdx) * along(BlockDim) + along(ThreadIdx));
    return parts_.back();
  }

  void guardAxes() {
    axes_ = {{coordinate(0), w_}, {coordinate(1), h_}};
    for (auto [place, length] : axes_) enter(place < length);
  }

  void splitFlatIndex() {
    Expr i = coordinate(0), plane = w_ * h_;
    bool isDeep = dice_.chance(0.3);
    enter(i < (isDeep ? plane * kDepth : plane));
    if (isDeep && dice_.chance(0.5)) {
      Expr row = quotient(i, w_);
      axes_ = {{remainder(i, w_), w_}, {remainder(row, h_), h_}, {quotient(row, h_), constant(kDepth)}};
    } else {
      Expr rest = isDeep ? remainder(i, plane) : i;
      axes_ = {{remainder(rest, w_), w_}, {quotient(rest, w_), h_}};
      if (isDeep) axes_.push_back({quotient(i, plane), constant(kDepth)});
    }
    for (const Axis& axis : axes_) parts_.push_back(axis.place);
  }

  void addPart() {
    Expr whole = dice_.chance(0.3) ? axes_[0].place : parts_[dice_.below(parts_.size())];
    if (dice_.chance(0.25)) whole = whole + dice_.oneOf({constant(-2), constant(1), w_, p_});
    Expr by =
        dice_.oneOf({p_, p_, p_, p_, p_, w_, h_, w_ * h_, w_ * 2, w_ + 1, constant(16), constant(32), constant(3)});
    parts_.push_back(dice_.chance(0.65) ? remainder(whole, by) : quotient(whole, by));
  }

  Expr indexOf(const std::vector<Axis>& axes) const {
    Expr index = axes.back().place;
    for (size_t i = axes.size() - 1; i-- > 0;) index = exactly(Add, exactly(Mul, index, axes[i].length), axes[i].place);
    return index;
  }

  /// May enter a guard.
  Expr neighbourAlong(Axis axis) {
    Expr place = exactly(Add, axis.place, constant(dice_.oneOf({-2, -1, -1, 1, 1, 2})));
    Expr end = dice_.chance(0.85) ? axis.length : dice_.oneOf({axis.length - 1, axis.length + 1, p_});
    switch (dice_.below(10)) {
      case 0: return place.apply(SMax, 0).apply(SMin, end - 1);
      case 1: return place.apply(UMin, end - 1);
      case 2: return (place + end).apply(dice_.oneOf({SRem, URem}), end);
      case 3: return (place.apply(dice_.oneOf({SRem, URem}), end) + end).apply(SRem, end);
      case 4: return place & (end - 1);
      case 5: return place.apply(SMax, -place).apply(SMin, end - 1);
      case 6: return select(place.equals(end), constant(0), select(place <= -1, end - 1, place));
      case 7: enter(place.apply(dice_.oneOf({ULt, ULe}), end)); return place;
      case 8: enter((place >= 0) & (place < end)); return place;
      default: return place;
    }
  }

  void addTap(Value* adjoint) {
    ir::Builder outside = at_;
    Expr part = dice_.chance(0.6) ? parts_.back() : parts_[dice_.below(parts_.size())];
    if (dice_.chance(0.15)) enter(part.apply(dice_.oneOf({Ne, SLt, ULe}), dice_.oneOf({constant(1), p_, w_ - 1})));
    std::vector<Axis> there = axes_;
    for (Axis& axis : there)
      if (dice_.chance(0.6)) axis.place = neighbourAlong(axis);
    Value* weight = at_.cast(SToF, (part & constant(1023)) + 1, Type::F64);
    Value* to = at_.ptrAdd(host_->parameter(0), indexOf(there), 8);
    at_.emit(AtomicAdd, {to, at_.emit(FMul, {adjoint, weight}), at_.boolean(false)}, ir::flag::Gradient);
    at_ = outside;
  }

  std::unique_ptr<ir::Function> host_;
  Dice dice_;
  ir::Builder at_;
  Type type_;
  bool isFlat_;
  int64_t fixedWidth_;  ///< Zero if the width is an argument.
  Expr w_, h_, p_;
  std::vector<Axis> axes_;
  std::vector<Expr> parts_;
};

}  // namespace unweave::test
