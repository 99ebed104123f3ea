#include "analysis/index/Formulas.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace unweave::analysis {

using enum ir::Opcode;
using Ref = Formulas::Ref;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Small enough that the product of seven sizes fits in 31 bits.
constexpr double kUsualSize = 16;
/// Keeps the compile time of a huge kernel in bounds. Past it, a formula is only compared as a whole.
constexpr size_t kMostComparisons = 100'000;

double product(double x, double y) { return x == 0 || y == 0 ? 0 : x * y; }

bool is(Ref formula, double value) { return formula->isConstant() && formula->least == value; }

/// The order of the operands of a sum or a product: the older first, and a constant last.
void sort(Ref& x, Ref& y) {
  if (std::pair(y->isConstant(), y->id) < std::pair(x->isConstant(), x->id)) std::swap(x, y);
}

}  // namespace

Ref Formulas::intern(Formula formula) {
  if (std::isnan(formula.usual)) formula.usual = kInfinity;
  auto [entry, isNew] = interned_.try_emplace(
      {formula.least, formula.most, formula.usual, formula.size, formula.opcode, formula.x, formula.y});
  formula.id = formulas_.size();
  if (isNew) entry->second = &formulas_.emplace_back(formula);
  return entry->second;
}

Ref Formulas::combine(ir::Opcode opcode, Ref x, Ref y, double least, double most, double usual) {
  return least == most ? intern({least, most, usual}) : intern({least, most, usual, nullptr, opcode, x, y});
}

Ref Formulas::extreme(double value) { return intern({value, value, std::copysign(kInfinity, value)}); }

Ref Formulas::size(ir::Value* value, Interval limits) {
  if (value->isLiteral()) return constant(static_cast<double>(value->asInteger()));
  auto least = static_cast<double>(limits.low), most = static_cast<double>(limits.high);
  return intern({least, most, std::clamp(kUsualSize, least, most), value});
}

Ref Formulas::add(Ref x, Ref y) {
  sort(x, y);
  if (is(y, 0)) return x;
  if (x->hasConstant(FAdd)) return y->isConstant() ? add(x->x, add(x->y, y)) : add(add(x->x, y), x->y);
  if (y->hasConstant(FAdd)) return add(add(x, y->x), y->y);
  if (x->hasConstant(FMul) && y->hasConstant(FMul) && x->y == y->y) return multiply(add(x->x, y->x), x->y);
  // block + (grid - 1) * block
  for (auto [part, rest] : {std::pair{y->x, y->y}, {y->y, y->x}})
    if (y->opcode == FMul && part == x && (rest->isConstant() || rest->hasConstant(FAdd)))
      return multiply(x, add(rest, 1));
  return combine(FAdd, x, y, x->least + y->least, x->most + y->most, x->usual + y->usual);
}

Ref Formulas::multiply(Ref x, Ref y) {
  sort(x, y);
  if (is(y, 1)) return x;
  if (x->hasConstant(FMul))
    return y->isConstant() ? multiply(x->x, multiply(x->y, y)) : multiply(multiply(x->x, y), x->y);
  if (y->hasConstant(FMul)) return multiply(multiply(x, y->x), y->y);
  if (x->hasConstant(FAdd) && y->isConstant()) return add(multiply(x->x, y), multiply(x->y, y));
  auto [least, most] = std::minmax(
      {product(x->least, y->least), product(x->least, y->most), product(x->most, y->least), product(x->most, y->most)});
  return combine(FMul, x, y, least, most, product(x->usual, y->usual));
}

Ref Formulas::divide(Ref x, Ref y) {
  x = max(x, constant(0));
  y = max(y, constant(1));
  if (is(y, 1)) return x;
  return combine(FDiv, x, y, std::floor(x->least / y->most), std::floor(x->most / y->least), x->usual / y->usual);
}

Ref Formulas::min(Ref x, Ref y) {
  if (excess(x, y) <= 0) return x;
  if (excess(y, x) <= 0) return y;
  if (x->opcode == FMin && excess(y, x->y) <= 0) return min(x->x, y);
  return combine(FMin, x, y, std::min(x->least, y->least), std::min(x->most, y->most), std::min(x->usual, y->usual));
}

Ref Formulas::max(Ref x, Ref y) {
  if (excess(y, x) <= 0) return x;
  if (excess(x, y) <= 0) return y;
  if (x->opcode == FMax && excess(x->y, y) <= 0) return max(x->x, y);
  return combine(FMax, x, y, std::max(x->least, y->least), std::max(x->most, y->most), std::max(x->usual, y->usual));
}

double Formulas::excess(Ref x, Ref y) {
  if (x == y) return 0;
  if (auto found = excesses_.find({x, y}); found != excesses_.end()) return found->second;
  double whole = x->most - y->least;
  if (x->isConstant() || y->isConstant() || excesses_.size() >= kMostComparisons) return whole;
  double best = std::min(whole, excessByParts(x, y));
  return excesses_[{x, y}] = best;
}

double Formulas::excessByParts(Ref x, Ref y) {
  double best = kInfinity;
  auto consider = [&](double candidate) { best = std::min(best, candidate); };
  for (auto [part, rest] : {std::pair{x->x, x->y}, {x->y, x->x}}) {
    if (x->opcode == FAdd) consider(excess(part, y) + rest->most);
    if (x->opcode == FMin) consider(excess(part, y));
    if (x->opcode == FAdd && y->opcode == FAdd) consider(excess(part, y->x) + excess(rest, y->y));
    bool sharesFactor = x->opcode == FMul && y->opcode == FMul && (rest == y->x || rest == y->y) && rest->least >= 0;
    if (double more = sharesFactor ? excess(part, rest == y->y ? y->x : y->y) : kInfinity; more < kInfinity)
      consider(product(more, more > 0 ? rest->most : rest->least));
  }
  for (auto [part, rest] : {std::pair{y->x, y->y}, {y->y, y->x}}) {
    if (y->opcode == FAdd) consider(excess(x, part) - rest->least);
    if (y->opcode == FMax || (y->opcode == FMul && part->least >= 0 && rest->least >= 1)) consider(excess(x, part));
  }
  if (x->opcode == FDiv) consider(excess(x->x, y));
  if (x->opcode == FMax) consider(std::max(excess(x->x, y), excess(x->y, y)));
  if (y->opcode == FMin) consider(std::max(excess(x, y->x), excess(x, y->y)));
  return best;
}

bool Formulas::implies(const Condition& a, const Condition& b) {
  using enum Condition::Kind;
  if (b.kind == Premise) return a.kind == AtLeast && a.formula == b.formula && a.limit >= b.limit;
  if (a.kind != b.kind) return false;
  return a.kind == AtMost ? excess(b.formula, a.formula) <= b.limit - a.limit
                          : excess(a.formula, b.formula) <= a.limit - b.limit;
}

std::vector<Condition> Formulas::strongestOf(const Conditions& conditions) {
  std::vector<Condition> needed;
  for (const Condition& condition : conditions) {
    if (std::ranges::any_of(needed, [&](const Condition& other) { return implies(other, condition); })) continue;
    std::erase_if(needed, [&](const Condition& other) { return implies(condition, other); });
    needed.push_back(condition);
  }
  return needed;
}

}  // namespace unweave::analysis
