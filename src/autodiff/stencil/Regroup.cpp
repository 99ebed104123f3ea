// What flows out of one cell flows into its neighbour, so the two adjoints pass through the same partials:
//
//   (b * p) * q - (a * p) * q    =>    ((b - a) * p) * q
//
// The products keep their order. Multiplying p by q first could leave the range of floats.
#include "autodiff/stencil/Regroup.h"

#include <algorithm>
#include <numeric>

#include "autodiff/Chain.h"

namespace unweave::autodiff::stencil {

using namespace ir;
using enum Opcode;

namespace {

/// Shared subexpressions could otherwise make a sum exponentially long.
constexpr unsigned kMostSteps = 1000;
constexpr int kLargestMultiple = 1 << 10;

struct Term {
  Value* value;
  int multiple;
};
using Terms = std::vector<Term>;

Term withoutSign(Value* value, int multiple) {
  for (; value->definedBy(FNeg); multiple = -multiple) value = value->op()->operand(0);
  return {value, multiple};
}

/// Either operand could be factored out, but `chain` puts the partial second.
const Op* productIn(const Term& term) {
  const Op* op = term.value->op();
  return op && (op->is(ZeroWinsMul) || (op->is(FMul) && op->hasFlag(flag::Reassociate))) ? op : nullptr;
}

bool sharePartial(const Op* a, const Op* b) {
  return a && b && a->opcode() == b->opcode() &&
         withoutSign(a->operand(1), 1).value == withoutSign(b->operand(1), 1).value;
}

class Regrouper {
 public:
  explicit Regrouper(const Builder& at) : at_(at) {}

  void addTo(Terms& terms, Value* value, int multiple) {
    Term term = withoutSign(value, multiple);
    const Op* sum = term.value->definedBy(FAdd);
    if (!sum || ++steps_ > kMostSteps || std::abs(multiple) > kLargestMultiple) return terms.push_back(term);
    if (sum->operand(0) == sum->operand(1)) return addTo(terms, sum->operand(0), 2 * term.multiple);
    if (!sum->hasFlag(flag::Reassociate)) return terms.push_back(term);
    for (Value* operand : sum->operands()) addTo(terms, operand, term.multiple);
  }

  /// Returns whether any terms were joined.
  bool join(Terms& terms) {
    size_t before = terms.size();
    for (size_t i = 0; i < terms.size(); ++i) {
      const Op* product = productIn(terms[i]);
      auto isAlike = [&](const Term& term) { return sharePartial(product, productIn(term)); };
      if (std::ranges::count_if(terms, isAlike) < 2) continue;
      Terms adjoints;
      for (const Term& term : terms) {
        if (!isAlike(term)) continue;
        const Op& own = *productIn(term);
        addTo(adjoints, own.operand(0), withoutSign(own.operand(1), term.multiple).multiple);
      }
      join(adjoints);
      Term adjoint = emitSum(adjoints);
      terms.erase(std::remove_if(terms.begin() + i + 1, terms.end(), isAlike), terms.end());
      Value* partial = withoutSign(product->operand(1), 1).value;
      terms[i] = {at_.emit(product->opcode(), {adjoint.value, partial}, product->attributes.flags), adjoint.multiple};
    }
    return terms.size() != before;
  }

  /// Leaves out the common multiple and the sign, so that equal sums look the same.
  Term emitSum(const Terms& terms) const {
    int common = 0;
    for (const Term& term : terms) common = std::gcd(common, term.multiple);
    if (terms.front().multiple < 0) common = -common;
    // Terms with one multiple are added before they are scaled.
    Terms parts;
    for (const Term& term : terms) {
      auto alike = std::ranges::find(parts, term.multiple / common, &Term::multiple);
      if (alike == parts.end())
        parts.push_back({term.value, term.multiple / common});
      else
        alike->value = sum(at_, alike->value, term.value);
    }
    Value* total = nullptr;
    for (const Term& part : parts) total = sum(at_, total, emit(part));
    return {total, common};
  }

  Value* emit(Term term) const {
    if (term.multiple == 1) return term.value;
    return at_.emit(FMul, {term.value, at_.number(term.value->type(), term.multiple)},
                    flag::Contract | flag::Reassociate);
  }

 private:
  const Builder& at_;
  unsigned steps_ = 0;
};

}  // namespace

Value* addBeforeMultiplying(const Builder& at, Value* sum) {
  Regrouper regrouper(at);
  Terms terms;
  regrouper.addTo(terms, sum, 1);
  return regrouper.join(terms) ? regrouper.emit(regrouper.emitSum(terms)) : sum;
}

}  // namespace unweave::autodiff::stencil
