// What interval arithmetic says of floats must be true of each of them, the zeros, the infinities and NaN included.
#include <gtest/gtest.h>

#include <cmath>

#include "analysis/index/Interval.h"
#include "ir/Evaluate.h"
#include "support/IndexKernel.h"

namespace unweave::analysis {
namespace {

using namespace ir;
using enum Opcode;

std::vector<Bits> samplesOf(Type type) {
  std::vector<Bits> samples;
  for (double magnitude : std::array<double, 12>{0, 1e-45, 1e-20, 0.4, 0.5, 1, 2.5, 200, 3e9, 3e38, INFINITY, NAN})
    for (double number : {magnitude, -magnitude})
      samples.push_back(isFloat(type) ? floatBits(number, type)
                                      : truncated(static_cast<int64_t>(std::fmin(std::fmax(number, -3e9), 3e9)), type));
  return samples;
}

void expectSound(const Op& op, test::Dice& dice) {
  size_t count = op.operands().size();
  Type from = op.operand(0)->type(), to = op.result()->type();
  std::vector<Bits> samples = samplesOf(from), results = samplesOf(to);
  auto draw = [&](const std::vector<Bits>& pool, Type type) {
    auto one = [&] { return Interval::of(pool[dice.below(pool.size())], type); };
    if (dice.chance(0.1)) return Interval::of(type);
    Interval first = one();
    return dice.chance(0.3) ? first : first | one();
  };
  for (unsigned trial = 0; trial < 2000; ++trial) {
    std::array given = {draw(samples, from), draw(samples, from), draw(samples, from)}, narrowed = given;
    Interval result = resultOf(op, std::span(given).first(count)), wanted = draw(results, to) & result;
    if (!wanted.isEmpty()) narrowOperands(op, wanted, std::span(narrowed).first(count));
    for (unsigned pick = 0; pick < 30; ++pick) {
      std::array<Bits, 3> bits = {};
      bool areKept = true;
      for (size_t i = 0; i < count; ++i) {
        do bits[i] = samples[dice.below(samples.size())];
        while (!given[i].contains(Interval::of(bits[i], from)));
        areKept &= narrowed[i].contains(Interval::of(bits[i], from));
      }
      Interval actual = Interval::of(evaluate(op, std::span(bits).first(count)), to);
      ASSERT_TRUE(result.contains(actual) && (areKept || !wanted.contains(actual)))
          << op.info().mnemonic << " of the bits " << bits[0] << ", " << bits[1] << " and " << bits[2];
    }
  }
}

TEST(FloatInterval, HoldsEveryResultAndKeepsEveryOperandThatGivesOne) {
  Function function(Function::Kind::Host, "f");
  Builder at = Builder::atEnd(function.body());
  test::Dice dice(0);
  for (auto [type, word] : {std::pair(Type::F32, Type::I32), {Type::F64, Type::I64}}) {
    Value *x = function.addParameter(type, "x"), *i = function.addParameter(word, "i");
    Values results = {at.emit(Fma, {x, x, x}), at.cast(Bitcast, x, word), at.cast(Bitcast, i, type),
                      at.cast(SToF, i, type),  at.cast(UToF, i, type),    at.cast(FloatCast, x, Type::F16)};
    for (Opcode opcode : {FEq, FNe, FLt, FLe, FAdd, FSub, FMul, FDiv, FMin, FMax, CopySign, ZeroWinsMul})
      results.push_back(at.emit(opcode, {x, x}));
    for (Opcode opcode : {FNeg, FAbs, Sqrt, Floor, Ceil, FTrunc, Rint, Round}) results.push_back(at.emit(opcode, {x}));
    for (Type integer : {Type::I8, Type::I32, Type::I64})
      for (Opcode opcode : {FToS, FToU}) results.push_back(at.cast(opcode, x, integer));
    for (const Value* result : results) expectSound(*result->op(), dice);
  }
}

}  // namespace
}  // namespace unweave::analysis
