#include "rewrite/guards/RadixTest.h"

#include <algorithm>

namespace unweave::rewrite {

using namespace ir;
using analysis::Term;

RadixTest::Ref RadixTest::strideOf(const Term& term, const Region& place) {
  return assumeRange(std::vector{Term{term.factor, term.sizes}}, place).low;
}

std::vector<Term> RadixTest::assumeTerms(Value* value, const Region& place) {
  for (Value* step : indices_.stepsOf(value))
    if (value->type() != Type::Ptr || bitWidth(step->type()) < 64 || step->definedBy(Opcode::ZExt))
      assume(bounds().whenExact(step, place));
  return indices_.termsOf(value);
}

void RadixTest::assumeSeparable(int64_t width, std::vector<Position> radix) {
  analysis::Formulas& f = formulas();
  auto stepOf = [&](const Position& position) { return f.magnitude(position.stride); };
  // A digit that steps less far than the finer ones are sure to reach must have only one value.
  for (Position& position : radix) {
    auto reach = static_cast<double>(width);
    for (const Position& other : radix)
      if (&other != &position && stepOf(other)->most <= stepOf(position)->least)
        reach += stepOf(other)->least * other.span->least;
    if (reach <= stepOf(position)->most) continue;
    assumeAtMost(position.span, f.constant(0));
    position.span = f.constant(0);
  }
  std::erase_if(radix, [](const Position& position) { return position.span->most <= 0; });

  // Any order will do in which each digit steps as far as those before it reach. The host would find the best.
  std::ranges::sort(radix, {}, [&](const Position& position) { return stepOf(position)->usual; });
  Ref reach = f.constant(static_cast<double>(width));
  std::vector<Ref> operands = {reach};
  bool isCertain = true;
  for (const Position& position : radix) {
    isCertain &= f.excess(reach, stepOf(position)) <= 0 && stepOf(position)->most <= analysis::kLargestExact;
    reach = f.add(reach, f.multiply(stepOf(position), position.span));
    operands.insert(operands.end(), {position.stride, position.span});
  }
  if (!isCertain) assume(Opcode::Separable, std::move(operands));
}

bool RadixTest::assumeTwins(const analysis::Division& quotient, const analysis::Division& remainder,
                            const Region& place) {
  if (quotient.isRemainder || !remainder.isRemainder || quotient.divisor != remainder.divisor) return false;
  Ref divisor = assumeRange(quotient.divisor, place).low;
  if (quotient.dividend != remainder.dividend) {
    auto isKept = [&](const Term& term) {
      return term.digit.value == remainder.dividend && term.factor == 1 && term.sizes.empty();
    };
    if (std::ranges::none_of(indices_.termsOf(quotient.dividend), isKept)) return false;
    for (const Term& term : assumeTerms(quotient.dividend, place))
      if (!isKept(term)) assumeMultiple(strideOf(term, place), divisor);
  }
  // Then signed and unsigned divisions, shifts and masks all agree.
  assumeAtMost(formulas().constant(1), divisor);
  for (Value* dividend : {quotient.dividend, remainder.dividend})
    assumeAtMost(formulas().constant(0), assumeRange(dividend, place).low);
  return true;
}

void RadixTest::assumeMultiple(Ref number, Ref divisor) {
  analysis::Formulas& f = formulas();
  assumeEqual(f.multiply(f.divide(f.magnitude(number), divisor), divisor), f.magnitude(number));
}

}  // namespace unweave::rewrite
