#include "autodiff/stencil/Polynomial.h"

#include <algorithm>

namespace unweave::autodiff::stencil {

using namespace ir;
using enum Opcode;

namespace {

/// A hash would otherwise have an exponentially long form.
constexpr size_t kMostTerms = 32, kHighestDegree = 6;

bool isModest(const Polynomial& polynomial) {
  return polynomial.terms().size() <= kMostTerms &&
         std::ranges::all_of(polynomial.terms(), [](const auto& term) { return term.first.size() <= kHighestDegree; });
}

bool isIndex(const Value* value) {
  return value->type() == Type::I32 || value->type() == Type::I64 || value->type() == Type::Ptr;
}

bool isNeverNegative(const Value* value) {
  return value->definedBy(ThreadIdx) || value->definedBy(BlockIdx) || value->definedBy(BlockDim);
}

}  // namespace

Polynomial Polynomial::unknown(unsigned number) {
  Polynomial polynomial;
  polynomial.add({number}, 1);
  return polynomial;
}

void Polynomial::add(const Monomial& monomial, uint64_t factor) {
  int64_t& sum = terms_[monomial];
  sum = static_cast<int64_t>(sum + factor);
  if (sum == 0) terms_.erase(monomial);
}

int64_t Polynomial::factorOf(const Monomial& monomial) const {
  auto found = terms_.find(monomial);
  return found == terms_.end() ? 0 : found->second;
}

std::optional<int64_t> Polynomial::asConstant() const {
  return terms_.size() == terms_.count({}) ? std::optional(factorOf({})) : std::nullopt;
}

Polynomial Polynomial::slope(unsigned number) const {
  Polynomial slope;
  for (const auto& [monomial, factor] : terms_) {
    Monomial others = monomial;
    auto found = std::ranges::find(others, number);
    if (found == others.end()) continue;
    others.erase(found);
    slope.add(others, factor);
  }
  return slope;
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  Polynomial sum = *this;
  for (const auto& [monomial, factor] : other.terms_) sum.add(monomial, factor);
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  Polynomial product;
  for (const auto& [left, leftFactor] : terms_) {
    for (const auto& [right, rightFactor] : other.terms_) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both));
      product.add(both, static_cast<uint64_t>(leftFactor) * rightFactor);
    }
  }
  return product;
}

Forms::Forms(const Values& closed, Wrapping wrapping) : wrapping_(wrapping) {
  for (const Value* value : closed) forms_[value] = {unknownFor(value)};
}

const Form& Forms::of(const Value* value) {
  if (auto found = forms_.find(value); found != forms_.end()) return found->second;
  std::optional<Form> form = value->op() ? open(*value->op()) : std::nullopt;
  if (value->isConstant() && isIndex(value)) form = {value->asInteger()};
  return forms_[value] = form ? *form : Form{unknownFor(value)};
}

std::optional<Form> Forms::open(const Op& op) {
  if (op.numResults() != 1 || !isIndex(op.result()) || !std::ranges::all_of(op.operands(), isIndex))
    return std::nullopt;
  std::optional<Form> form = combine(op);
  if (!form || !isModest(form->polynomial)) return std::nullopt;
  form->isExact |= op.result()->type() != Type::I32 || wrapping_ == Wrapping::Ignored;
  return form;
}

std::optional<Form> Forms::combine(const Op& op) {
  auto operand = [&](size_t index) { return of(op.operand(index)).polynomial; };
  auto arithmetic = [&](Polynomial result) {
    return Form{std::move(result),
                op.hasFlag(flag::NoSignedWrap) && of(op.operand(0)).isExact && of(op.operand(1)).isExact};
  };
  switch (op.opcode()) {
    case Add: return arithmetic(operand(0) + operand(1));
    case Sub: return arithmetic(operand(0) - operand(1));
    case Mul: return arithmetic(operand(0) * operand(1));
    case Shl:
      if (!op.operand(1)->isConstant() || op.operand(1)->bits() > 30) return std::nullopt;
      return arithmetic(operand(0) * (int64_t{1} << op.operand(1)->bits()));
    case PtrAdd: return Form{operand(0) + signExtended(op.operand(1)) * op.attributes.scale};
    case Trunc: return Form{operand(0), false};
    case ZExt:
      if (wrapping_ == Wrapping::Respected && !isNeverNegative(op.operand(0))) return std::nullopt;
      [[fallthrough]];
    case SExt: return Form{signExtended(op.operand(0))};
    default: return std::nullopt;
  }
}

Polynomial Forms::unknownFor(const Value* value) {
  return Polynomial::unknown(unknowns_.try_emplace(value, unknowns_.size()).first->second);
}

Polynomial Forms::signExtended(const Value* value) {
  const Form& form = of(value);
  return form.isExact ? form.polynomial : unknownFor(value);
}

}  // namespace unweave::autodiff::stencil
