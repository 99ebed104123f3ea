#include "analysis/index/IndexExpr.h"

#include <algorithm>
#include <cmath>

#include "analysis/control/Loops.h"

namespace unweave::analysis {

using namespace ir;
using enum Opcode;

namespace {

/// A hash would otherwise have an exponentially long form.
constexpr size_t kMostTerms = 32, kHighestDegree = 6;
/// So no factor of a value's expression has wrapped, and a double holds each.
constexpr double kLargestFactor = 0x1p53;
/// Protects the stack from a long chain of operations.
constexpr unsigned kDeepest = 200;

double largestFactor(const IndexExpr& expr) {
  double largest = 0;
  for (const auto& [monomial, factor] : expr.terms()) largest = std::max(largest, std::fabs(factor));
  return largest;
}

bool isModest(const IndexExpr& expr) {
  return expr.terms().size() <= kMostTerms && largestFactor(expr) < kLargestFactor &&
         std::ranges::all_of(expr.terms(), [](const auto& term) { return term.first.size() <= kHighestDegree; });
}

/// a + b * c
std::optional<Indices::Form> multiplyAdd(const IndexExpr& a, const IndexExpr& b, const IndexExpr& c, bool isExact) {
  if (largestFactor(b) * largestFactor(c) >= kLargestFactor) return std::nullopt;
  return Indices::Form{a + b * c, isExact};
}

bool isNeverNegative(const Value* value) {
  return value->definedBy(ThreadIdx) || value->definedBy(BlockIdx) || value->definedBy(BlockDim);
}

/// A step as a multiple of a size that is not a constant, or of null.
std::pair<const Value*, int64_t> stepOf(const Induction& induction) {
  const Value* step = induction.step;
  if (step->isConstant() && std::fabs(double(step->asInteger()) * double(induction.scale)) < kLargestFactor)
    return {nullptr, step->asInteger() * induction.scale};
  const Op* cast = step->op();
  bool isWidened = cast && (cast->is(SExt) || (cast->is(ZExt) && isNeverNegative(cast->operand(0))));
  return {isWidened ? cast->operand(0) : step, induction.scale};
}

/// The counter that an induction goes along with, and how far it goes for each unit of that.
struct Leader {
  Carried counter;
  int64_t ratio;
};

/// In `for (i = t, p = x + t; i < n; i += 64, p += 64)`, the pointer is x + i. That says more than x + t + 64 *
/// iteration, since the number of iterations depends on t.
std::optional<Leader> leaderOf(const Induction& induction, const Indices::Options& options) {
  auto limit = options.wrapping == Indices::Wrapping::Listed ? limitOf(induction.carried.loop) : std::nullopt;
  if (!limit || limit->counter.carried.index == induction.carried.index ||
      options.isSize(limit->counter.carried.initial()) || bitWidth(limit->limit->type()) < 32)
    return std::nullopt;
  auto [size, factor] = stepOf(induction);
  auto [counterSize, unit] = stepOf(limit->counter);
  if (size != counterSize || unit == 0 || factor % unit != 0) return std::nullopt;
  return Leader{limit->counter.carried, factor / unit};
}

/// Whether the range of a loop's argument alone would hide its gaps or its leader. The counter in
/// `for (first = 0; first < n; first += 64)` has gaps.
bool isWorthOpening(const Value* value, const Indices::Options& options) {
  auto induction = options.wrapping == Indices::Wrapping::Listed && options.isSize ? inductionOf(value) : std::nullopt;
  if (induction && leaderOf(*induction, options)) return true;
  if (!induction || induction->step->is(1) || induction->step->is(-1)) return false;
  auto limit = limitOf(induction->carried.loop);
  return limit && limit->counter.carried.index == induction->carried.index &&
         options.isSize(induction->carried.initial()) && options.isSize(limit->limit);
}

}  // namespace

void IndexExpr::add(const Monomial& monomial, uint64_t factor) {
  int64_t& sum = terms_[monomial];
  sum = static_cast<int64_t>(sum + factor);
  if (sum == 0) terms_.erase(monomial);
}

std::set<unsigned> IndexExpr::atoms() const {
  std::set<unsigned> atoms;
  for (const auto& [monomial, factor] : terms_) atoms.insert(monomial.begin(), monomial.end());
  return atoms;
}

int64_t IndexExpr::factorOf(const Monomial& monomial) const {
  auto found = terms_.find(monomial);
  return found == terms_.end() ? 0 : found->second;
}

std::optional<int64_t> IndexExpr::asConstant() const {
  return terms_.size() == terms_.count({}) ? std::optional(factorOf({})) : std::nullopt;
}

IndexExpr IndexExpr::slope(unsigned number) const {
  IndexExpr slope;
  for (const auto& [monomial, factor] : terms_) {
    Monomial others = monomial;
    auto found = std::ranges::find(others, number);
    if (found == others.end()) continue;
    others.erase(found);
    slope.add(others, factor);
  }
  return slope;
}

IndexExpr IndexExpr::modulo(Type type) const {
  IndexExpr wrapped;
  for (const auto& [monomial, factor] : terms_) wrapped.add(monomial, asSigned(factor, type));
  return wrapped;
}

IndexExpr IndexExpr::operator+(const IndexExpr& other) const {
  IndexExpr sum = *this;
  for (const auto& [monomial, factor] : other.terms_) sum.add(monomial, factor);
  return sum;
}

IndexExpr IndexExpr::operator*(const IndexExpr& other) const {
  IndexExpr product;
  for (const auto& [left, leftFactor] : terms_) {
    for (const auto& [right, rightFactor] : other.terms_) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both));
      product.add(both, static_cast<uint64_t>(leftFactor) * rightFactor);
    }
  }
  return product;
}

Indices::Indices(Options options) : options_(std::move(options)) {
  for (Value* value : options_.first) entries_[value] = {{exprOf({value})}};
}

const Indices::Entry& Indices::entryOf(Value* value) {
  if (auto found = entries_.find(value); found != entries_.end()) return found->second;
  if (value->isConstant() && isInteger(value->type()) && isModest(value->asInteger()))
    return entries_[value] = {{value->asInteger()}};
  bool isClosed = isInteger(value->type()) && ((options_.isClosed && options_.isClosed(value)) ||
                                               (value->isArgument() && !isWorthOpening(value, options_)));
  ++depth_;
  std::optional<Form> form = isClosed || depth_ > kDeepest ? std::nullopt : open(value);
  --depth_;
  return entries_[value] = form ? Entry{std::move(*form), true} : Entry{{exprOf({value})}};
}

bool Indices::isIndex(const Value* value) const {
  unsigned leastBits = options_.wrapping == Wrapping::Ignored ? 8 : 32;
  return value->type() == Type::Ptr || (isInteger(value->type()) && bitWidth(value->type()) >= leastBits);
}

std::optional<Indices::Form> Indices::open(const Value* value) {
  if (!isIndex(value) || (isInteger(value->type()) && options_.isSize && options_.isSize(value))) return std::nullopt;
  std::optional<Form> form = value->op() ? ofOperation(*value->op()) : ofInduction(value);
  if (!form || !isModest(form->expr)) return std::nullopt;
  form->isExact |= bitWidth(value->type()) == 64;
  return form;
}

std::optional<Indices::Form> Indices::ofOperation(const Op& op) {
  if (op.operands().empty() || !std::ranges::all_of(op.operands(), [&](Value* v) { return isIndex(v); }))
    return std::nullopt;
  Value *x = op.operands().front(), *y = op.operands().back();
  auto isExact = [&] { return op.hasFlag(flag::NoSignedWrap) && entryOf(x).form.isExact && entryOf(y).form.isExact; };
  switch (op.opcode()) {
    case Add:
    case Sub: {
      const IndexExpr& left = of(x);
      return multiplyAdd(left, of(y), op.is(Add) ? 1 : -1, isExact());
    }
    case Mul: {
      if (options_.isSize && !options_.isSize(x) && !options_.isSize(y)) return std::nullopt;
      const IndexExpr& left = of(x);
      return multiplyAdd(0, left, of(y), isExact());
    }
    case Shl:
      if (!y->isConstant() || y->bits() > 30) return std::nullopt;
      return multiplyAdd(0, of(x), int64_t{1} << y->bits(), isExact());
    case PtrAdd: {
      const IndexExpr& pointer = of(x);
      return multiplyAdd(pointer, signExtended(y), op.attributes.scale, true);
    }
    case Trunc: return Form{of(x), false};
    case ZExt:
      if (options_.wrapping == Wrapping::Avoided && !isNeverNegative(x)) return std::nullopt;
      [[fallthrough]];
    case SExt: return Form{signExtended(x)};
    default: return std::nullopt;
  }
}

/// The counter of a loop on the host is a size: it has one value throughout the launch.
std::optional<Indices::Form> Indices::ofInduction(const Value* value) {
  auto induction = options_.isSize && !options_.isSize(value) ? inductionOf(value) : std::nullopt;
  if (!induction || !options_.isSize(induction->step)) return std::nullopt;
  const IndexExpr& first = of(induction->carried.initial());
  if (auto leader = leaderOf(*induction, options_)) {
    Value* initial = leader->counter.initial();
    // A guard may have closed the widened start of the counter, while this one starts from the narrow value.
    bool isClosedApart = initial->definedBy(SExt) && (first + of(initial)).terms().size() > first.terms().size();
    const IndexExpr& start = of(isClosedApart ? initial->op()->operand(0) : initial);
    return multiplyAdd(first, of(leader->counter.argument()) - start, leader->ratio, false);
  }
  IndexExpr iteration = exprOf({.loop = &induction->carried.loop});
  bool isExact = !induction->mayWrap && entryOf(induction->carried.initial()).form.isExact;
  return multiplyAdd(first, signExtended(induction->step), iteration * induction->scale, isExact);
}

IndexExpr Indices::signExtended(Value* value) {
  const Form& form = entryOf(value).form;
  return form.isExact || options_.wrapping != Wrapping::Avoided ? form.expr : exprOf({value});
}

IndexExpr Indices::exprOf(Atom atom) {
  auto [entry, isNew] = numbers_.try_emplace(atom, atoms_.size());
  if (isNew) atoms_.push_back(atom);
  return IndexExpr::atom(entry->second);
}

Values Indices::stepsOf(Value* value) {
  Values steps = open(value) ? Values{value} : Values{};
  auto list = [&](Value* step) {
    if (std::ranges::count(steps, step) == 0) steps.push_back(step);
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    auto induction = inductionOf(steps[i]);
    Values inputs = induction ? Values{induction->carried.initial(), induction->step} : steps[i]->op()->operands();
    if (auto leader = induction ? leaderOf(*induction, options_) : std::nullopt) {
      list(leader->counter.argument());
      if (const Op* cast = leader->counter.initial()->definedBy(SExt)) inputs.push_back(cast->operand(0));
    }
    for (Value* input : inputs)
      if (entryOf(input).isOpened) list(input);
  }
  return steps;
}

Value* Indices::baseOf(Value* address) {
  for (unsigned number : of(address).atoms())
    if (Value* value = atoms_[number].value; value && value->type() == Type::Ptr) return value;
  internalError("an address has no base");
}

std::vector<Term> Indices::termsOf(Value* value) {
  std::optional<Form> opened = isInteger(value->type()) ? open(value) : std::nullopt;
  return termsOf(opened ? opened->expr : of(value));
}

std::vector<Term> Indices::termsOf(const IndexExpr& expr) const {
  std::vector<Term> terms;
  for (const auto& [monomial, factor] : expr.terms()) {
    Term& term = terms.emplace_back(Term{factor});
    for (unsigned number : monomial) {
      Atom atom = atoms_[number];
      if (atom.value && atom.value->type() == Type::Ptr) {
        terms.pop_back();
      } else if (atom.value && options_.isSize(atom.value)) {
        term.sizes.push_back(atom.value);
      } else {
        term.digit = atom;
      }
    }
  }
  return terms;
}

std::optional<Division> divisionOf(const Value* value) {
  const Op* op = value->op();
  if (!op || op->info().shape != Shape::IntBinary) return std::nullopt;
  Value *x = op->operand(0), *y = op->operand(1);
  auto byPowerOfTwo = [&](Bits power, bool isRemainder) -> std::optional<Division> {
    if (!y->isConstant() || !std::has_single_bit(power) || asSigned(power, y->type()) <= 0) return std::nullopt;
    return Division{x, op->function().constant(y->type(), power), isRemainder};
  };
  switch (op->opcode()) {
    case SDiv:
    case UDiv: return Division{x, y, false};
    case SRem:
    case URem: return Division{x, y, true};
    case LShr:
    case AShr: return byPowerOfTwo(Bits{1} << std::min<Bits>(y->bits(), 63), false);
    case And: return byPowerOfTwo(y->bits() + 1, true);
    default: return std::nullopt;
  }
}

Displaced splitAddress(const Op& access) {
  Displaced address{access.operand(0)};
  for (const Op* step; (step = address.base->definedBy(PtrAdd)) && step->operand(1)->isConstant();) {
    Bits bytes = static_cast<Bits>(step->operand(1)->asInteger()) * step->attributes.scale;
    address = {step->operand(0), static_cast<int64_t>(address.offset + bytes)};
  }
  return address;
}

}  // namespace unweave::analysis
