#include "autodiff/shift/Polynomial.h"

#include <algorithm>
#include <cmath>

#include "ir/Idioms.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

/// A constant such as `scale * log2(e)` has been rounded three times, and what it is compared with once.
double slackOf(Type type) { return std::ldexp(2.0, -static_cast<int>(fractionBits(isHalf(type) ? Type::F32 : type))); }

/// Numbers values in the order of the program, so that what is emitted does not depend on their addresses.
std::map<const Value*, size_t> ranksOf(const Values& values, const Function& function) {
  std::map<const Value*, size_t> ranks;
  auto note = [&](const Values& defined) {
    for (const Value* value : defined)
      if (std::ranges::count(values, value) != 0) ranks.try_emplace(value, ranks.size());
  };
  if (values.size() > 1) {
    note(function.body().arguments());
    walk(function.body(), [&](const Op& op) {
      note(op.results());
      for (const auto& region : op.regions()) note(region->arguments());
    });
  }
  note(values);
  return ranks;
}

}  // namespace

class Polynomial::Expander {
 public:
  explicit Expander(const Closed& closed) : closed_(closed) {}

  Polynomial of(Value* value) {
    if (value->isConstant() && std::isfinite(value->asFloat())) {
      Polynomial constant(value->asFloat());
      constant.slack_ = slackOf(value->type());
      return constant;
    }
    if (std::optional<Polynomial> given = closed_(value)) return *given;
    std::optional<Polynomial> opened = value->op() && ++steps_ <= kMostSteps ? open(*value->op()) : std::nullopt;
    return opened && opened->terms_.size() <= kMostTerms ? *opened : symbol(value);
  }

 private:
  static constexpr size_t kMostSteps = 32, kMostTerms = 12;

  std::optional<Polynomial> open(const Op& op) {
    auto operand = [&](size_t index) { return of(op.operand(index)); };
    if (widens(op)) return operand(0);
    if (op.is(FNeg)) return operand(0) * -1;
    if (!op.is(FAdd) && !op.is(FSub) && !op.is(FMul) && !op.is(FDiv) && !op.is(Fma)) return std::nullopt;
    Polynomial x = operand(0), y = operand(1);
    switch (op.opcode()) {
      case FAdd: return x + y;
      case FSub: return x - y;
      case FMul: return x * y;
      case Fma: return x * y + operand(2);
      default: return x * y.inverse().value_or(*symbol(op.operand(1)).inverse());
    }
  }

  const Closed& closed_;
  size_t steps_ = 0;
};

Polynomial::Polynomial(double constant) : slack_(slackOf(Type::F64)) { add({}, constant); }

Polynomial Polynomial::symbol(Value* value) {
  Polynomial single;
  single.add({{value, 1}}, 1);
  return single;
}

Polynomial Polynomial::of(Value* value, const Closed& closed) { return Expander(closed).of(value); }

Polynomial Polynomial::ofProduct(Value* value) {
  return of(value, [](Value* part) {
    bool isSum = part->definedBy(FAdd) || part->definedBy(FSub) || part->definedBy(Fma);
    return isSum ? std::optional(symbol(part)) : std::nullopt;
  });
}

void Polynomial::add(const Monomial& monomial, double factor) {
  auto term = terms_.try_emplace(monomial, 0).first;
  term->second += factor;
  if (std::abs(term->second) <= slack_ * std::abs(factor)) terms_.erase(term);
}

Values Polynomial::symbols() const {
  Values all;
  for (const auto& [monomial, factor] : terms_)
    for (auto [value, power] : monomial)
      if (std::ranges::count(all, value) == 0) all.push_back(value);
  return all;
}

Polynomial Polynomial::coefficient(Value* symbol, int power) const {
  Polynomial rest;
  rest.slack_ = slack_;
  for (auto [monomial, factor] : std::vector<std::pair<Monomial, double>>(terms_.begin(), terms_.end())) {
    auto node = monomial.extract(symbol);
    if ((node ? node.mapped() : 0) == power) rest.add(monomial, factor);
  }
  return rest;
}

std::optional<Polynomial> Polynomial::inverse() const {
  if (terms_.size() != 1) return std::nullopt;
  Monomial monomial = terms_.begin()->first;
  for (auto& [value, power] : monomial) power = -power;
  Polynomial inverted;
  inverted.slack_ = slack_;
  inverted.add(monomial, 1 / terms_.begin()->second);
  return inverted;
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  Polynomial sum = *this;
  sum.slack_ = std::max(slack_, other.slack_);
  for (const auto& [monomial, factor] : other.terms_) sum.add(monomial, factor);
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  Polynomial product;
  product.slack_ = std::max(slack_, other.slack_);
  for (const auto& [left, leftFactor] : terms_) {
    for (const auto& [right, rightFactor] : other.terms_) {
      Monomial both = left;
      for (auto [value, power] : right) {
        both[value] += power;
        if (both[value] == 0) both.erase(value);
      }
      product.add(both, leftFactor * rightFactor);
    }
  }
  return product;
}

Value* Polynomial::emit(const Builder& at, Type type, const std::function<Value*(Value*)>& rename) const {
  Values all = symbols();
  std::map<const Value*, size_t> ranks = ranksOf(all, at.function());
  Values ordered(all.size());
  for (Value* value : all) ordered[ranks[value]] = value;
  std::map<std::map<size_t, int>, double> terms;
  for (const auto& [monomial, factor] : terms_) {
    std::map<size_t, int> powers;
    for (auto [value, power] : monomial) powers[ranks[value]] = power;
    terms[powers] = factor;
  }

  Value* sum = nullptr;
  for (const auto& [powers, factor] : terms) {
    Value* term = at.number(type, factor);
    for (auto [rank, power] : powers) {
      Value* value = convertedFloat(at, rename ? rename(ordered[rank]) : ordered[rank], type);
      for (int i = 0; i < std::abs(power); ++i)
        term = power > 0 && term->is(1) ? value : at.emit(power > 0 ? FMul : FDiv, {term, value});
    }
    sum = sum ? at.emit(FAdd, {sum, term}) : term;
  }
  return sum ? sum : at.zero(type);
}

bool widens(const Op& op) {
  return op.is(FloatCast) && bitWidth(op.result()->type()) > bitWidth(op.operand(0)->type());
}

bool isVisible(const Value* value, const Op& place) {
  if (value->isLiteral()) return true;
  if (!value->region()->encloses(&place.parent())) return false;
  const Op* outer = &place;
  while (&outer->parent() != value->region()) outer = outer->parentOp();
  for (const Op* earlier = outer->previous(); earlier && value->op(); earlier = earlier->previous())
    if (earlier == value->op()) return true;
  return value->isArgument();
}

Value* convertedFloat(const Builder& at, Value* number, Type type) {
  return number->type() == type ? number : converted(at, converted(at, number, Type::F32), type);
}

}  // namespace unweave::autodiff
