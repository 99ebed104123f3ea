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

Ref Formulas::size(ir::Value* value, double least, double most) {
  return value->isLiteral() ? constant(static_cast<double>(value->asInteger()))
                            : intern({least, most, kUsualSize, value});
}

Ref Formulas::add(Ref x, Ref y) {
  if (x->isConstant()) std::swap(x, y);
  if (is(y, 0)) return x;
  if (y->isConstant() && x->opcode == FAdd && x->y->isConstant()) return add(x->x, add(x->y, y));
  return combine(FAdd, x, y, x->least + y->least, x->most + y->most, x->usual + y->usual);
}

Ref Formulas::multiply(Ref x, Ref y) {
  if (x->isConstant()) std::swap(x, y);
  if (is(y, 1)) return x;
  auto [least, most] = std::minmax(
      {product(x->least, y->least), product(x->least, y->most), product(x->most, y->least), product(x->most, y->most)});
  return combine(FMul, x, y, least, most, product(x->usual, y->usual));
}

Ref Formulas::divide(Ref x, Ref y) {
  x = max(x, constant(0));
  y = max(y, constant(1));
  return is(y, 1) ? x : combine(FDiv, x, y, x->least / y->most, x->most / y->least, x->usual / y->usual);
}

Ref Formulas::min(Ref x, Ref y) {
  if (excess(x, y) <= 0) return x;
  if (excess(y, x) <= 0) return y;
  return combine(FMin, x, y, std::min(x->least, y->least), std::min(x->most, y->most), std::min(x->usual, y->usual));
}

Ref Formulas::max(Ref x, Ref y) {
  if (excess(y, x) <= 0) return x;
  if (excess(x, y) <= 0) return y;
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
    if (x->opcode == FMul && y->opcode == FMul && rest == y->y && rest->least >= 0 && excess(part, y->x) <= 0)
      consider(0);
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

}  // namespace unweave::analysis
