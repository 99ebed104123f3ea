// A narrow offset is a polynomial modulo 2^32. If two differ only in their uniform terms, and a lane makes both
// accesses, then both are in bounds, and so that difference is their exact distance:
//
//   %p = ptr_add %v, 4 * (x * n + z)               %p = ptr_add %v, 4 * (x * n + z)
//   %q = ptr_add %v, 4 * ((x + 1) * n + z)    =>   %q = ptr_add %p, 4 * n
#include "cpu/plan/Neighbours.h"

#include <algorithm>
#include <map>

#include "ir/Builder.h"

namespace unweave::cpu {

using namespace ir;

namespace {

constexpr unsigned kDeepestOffset = 12;
constexpr size_t kMostTerms = 32;

/// The factors of a term, by the numbers that they got when first seen.
using Monomial = std::vector<size_t>;
using Polynomial = std::map<Monomial, uint32_t>;

void addTo(Polynomial& sum, const Monomial& term, uint32_t coefficient) {
  sum[term] += coefficient;
  if (sum[term] == 0) sum.erase(term);
}

Polynomial combined(Polynomial a, const Polynomial& b, uint32_t factor) {
  for (const auto& [term, coefficient] : b) addTo(a, term, coefficient * factor);
  return a;
}

Polynomial product(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [left, x] : a) {
    for (const auto& [right, y] : b) {
      Monomial term;
      std::ranges::merge(left, right, std::back_inserter(term));
      addTo(result, term, x * y);
    }
  }
  return result;
}

class Anchorer {
 public:
  Anchorer(const Addressing& addressing, const LanePatterns& patterns) : addressing_(addressing), patterns_(patterns) {}

  /// The accesses of one object that have the same varying terms.
  struct Family {
    Value* anchor;
    Polynomial uniform;
    std::map<Polynomial, Value*> members;  ///< By their distance from the anchor.
  };
  using Families = std::map<std::pair<const Value*, Polynomial>, Family>;

  /// An anchor serves only within a phase, and a loop may become one.
  void visit(const Region& region, Families families) {
    for (Op* op : region.ops()) {
      if (op->isAccess()) anchor(*op, families);
      if (op->is(Opcode::Loop) || (deepTraits(*op) & trait::Orders)) families.clear();
      for (const auto& nested : op->regions()) visit(*nested, families);
    }
  }

 private:
  void anchor(Op& access, Families& families) {
    Op* user = &access;
    if (Op* last = access.operand(0)->definedBy(Opcode::PtrAdd); last && !addressing_.narrow.contains(last))
      user = last;
    Value* address = user->operand(0);
    if (!addressing_.narrow.contains(address->op()) || address->op()->attributes.scale != 1 ||
        patterns_.of(address).kind != LanePattern::Kind::Varying)
      return;

    Polynomial uniform, varying;
    auto isUniform = [&](size_t factor) { return patterns_.of(factors_[factor]).isUniform(); };
    for (const auto& term : expand(address->op()->operand(1), kDeepestOffset))
      (std::ranges::all_of(term.first, isUniform) ? uniform : varying).insert(term);
    Family first{address, uniform, {{{}, address}}};
    Family& family = families.try_emplace({address->op()->operand(0), varying}, first).first->second;
    Polynomial distance = combined(uniform, family.uniform, -1);
    Value*& member = family.members[distance];
    if (Builder at(*user); !member) member = at.ptrAdd(family.anchor, emit(at, distance), 1);
    user->setOperand(0, member);
  }

  Polynomial expand(Value* value, unsigned depth) {
    if (value->isLiteral()) return combined({}, {{{}, 1}}, value->bits());
    const Op* op = value->op();
    if (op && depth > 0 && (op->is(Opcode::Add) || op->is(Opcode::Sub) || op->is(Opcode::Mul))) {
      Polynomial a = expand(op->operand(0), depth - 1), b = expand(op->operand(1), depth - 1);
      Polynomial opened = op->is(Opcode::Mul) ? product(a, b) : combined(a, b, op->is(Opcode::Add) ? 1 : -1);
      if (opened.size() <= kMostTerms) return opened;
    }
    auto [entry, isNew] = numbers_.try_emplace(value, factors_.size());
    if (isNew) factors_.push_back(value);
    return {{{entry->second}, 1}};
  }

  Value* emit(const Builder& at, const Polynomial& polynomial) const {
    Value* sum = at.zero(Type::I32);
    for (const auto& [factors, coefficient] : polynomial) {
      Value* term = at.integer(Type::I32, coefficient);
      for (size_t factor : factors) term = at.emit(Opcode::Mul, {term, factors_[factor]});
      sum = sum->is(0) ? term : at.emit(Opcode::Add, {sum, term});
    }
    return sum;
  }

  const Addressing& addressing_;
  const LanePatterns& patterns_;
  Values factors_;
  std::unordered_map<const Value*, size_t> numbers_;
};

}  // namespace

void anchorNeighbours(Function& kernel, const Addressing& addressing, const LanePatterns& patterns) {
  Anchorer(addressing, patterns).visit(kernel.body(), {});
}

}  // namespace unweave::cpu
