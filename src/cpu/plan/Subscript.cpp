#include "cpu/plan/Subscript.h"

#include <bit>
#include <numeric>

namespace unweave::cpu {

using namespace ir;

namespace {

/// With more, usual indices would seem to wrap.
constexpr int64_t kMostFactors = 1 << 14;

Expr floorDivide(Expr number, int64_t positive) {
  if (std::has_single_bit(Bits(positive))) return number.apply(Opcode::AShr, std::countr_zero(Bits(positive)));
  return (number - select(number < 0, number.like(double(positive - 1)), number.like(0))) / double(positive);
}

}  // namespace

std::optional<Subscript> Subscript::of(Value* pointer, Value* array, const LanePatterns& patterns) {
  Subscript subscript;
  for (; pointer->definedBy(Opcode::PtrAdd) && !patterns.of(pointer).isUniform(); pointer = pointer->op()->operand(0)) {
    const Op& step = *pointer->op();
    Value* index = step.operand(1);
    if (patterns.of(index).isUniform()) {
      subscript.uniformSteps_.push_back(&step);
      continue;
    }
    bool isWidened = index->type() == Type::I64 && (index->definedBy(Opcode::ZExt) || index->definedBy(Opcode::SExt));
    // The terms of a sum are trusted only where they are small, and so the same with a sign or without.
    subscript.isSigned_ = !isWidened || index->definedBy(Opcode::SExt) || !subscript.terms_.empty();
    if (isWidened) index = index->op()->operand(0);
    if (index->type() != Type::I32 || step.attributes.scale <= 0 || step.attributes.scale > INT32_MAX)
      return std::nullopt;
    subscript.terms_.push_back({index, step.attributes.scale});
    subscript.scale_ = std::gcd(subscript.scale_, step.attributes.scale);
  }
  if (subscript.terms_.empty() || (pointer != array && !patterns.of(pointer).isUniform())) return std::nullopt;
  for (Term& term : subscript.terms_) term.factor /= subscript.scale_;
  subscript.array_ = array;
  subscript.root_ = pointer;
  return subscript.sumOfFactors() <= kMostFactors ? std::optional(subscript) : std::nullopt;
}

int64_t Subscript::sumOfFactors() const {
  return std::transform_reduce(terms_.begin(), terms_.end(), int64_t{0}, std::plus(), std::mem_fn(&Term::factor));
}

Expr Subscript::index(const Builder& at) const {
  std::optional<Expr> sum;
  for (auto [value, factor] : terms_) {
    Expr term = factor == 1 ? Expr(at, value) : Expr(at, value) * double(factor);
    sum = sum ? *sum + term : term;
  }
  return *sum;
}

analysis::IndexExpr Subscript::polynomial(analysis::Indices& indices) const {
  analysis::IndexExpr sum;
  for (auto [value, factor] : terms_) sum = sum + indices.of(value) * factor;
  return sum.modulo(Type::I32);
}

Value* Subscript::mayWrap(const Builder& at) const {
  if (terms_.size() == 1) return nullptr;
  Expr bits(at, terms_[0].value);
  for (size_t i = 1; i < terms_.size(); ++i) bits = bits | bits.with(terms_[i].value);
  return bits.like(double(std::bit_floor((Bits{1} << 31) / sumOfFactors()))).apply(Opcode::ULe, bits);
}

Subscript::Limits Subscript::limits(const Builder& at, Expr start, Expr places) const {
  for (const Op* step : uniformSteps_) {
    Expr index(at, at.resize(step->operand(1), Type::I64, true));
    start = start + index * index.with(at.integer(Type::I64, step->attributes.scale));
  }
  auto addressOf = [&](Value* pointer) { return Expr(at, pointer).cast(Opcode::PtrToInt, Type::I64); };
  if (root_ != array_) start = start + (addressOf(root_) - addressOf(array_));
  double least = isSigned_ ? INT32_MIN : 0, most = least + UINT32_MAX;
  return {(floorDivide(-start - 1, scale_) + 1).apply(Opcode::SMax, least).apply(Opcode::SMin, most + 1),
          floorDivide(places - 1 - start, scale_).apply(Opcode::SMax, least - 1).apply(Opcode::SMin, most)};
}

Expr isOutside(Expr index, Subscript::Limits limits) {
  Expr count = (limits.highest - limits.lowest + 1).apply(Opcode::SMax, 0).apply(Opcode::SMin, double(UINT32_MAX));
  return count.cast(Opcode::Trunc, Type::I32).apply(Opcode::ULe, index - limits.lowest.cast(Opcode::Trunc, Type::I32));
}

}  // namespace unweave::cpu
