// Set UNWEAVE_MATH_SAMPLES to try more points than the few thousand that are quick.
#include "cpu/math/VectorMath.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "cpu/run/Jit.h"
#include "ir/Builder.h"
#include "ir/Evaluate.h"

namespace unweave::cpu {
namespace {

using ir::Opcode;
using enum Opcode;

/// Lanes of one call of the compiled code: a scalar, a vector narrower than any routine's, and one that is wider.
constexpr unsigned kNarrow = 2, kWide = 16;

/// One operation, compiled for scalars and for vectors.
template <class Float>
class Compiled {
 public:
  static constexpr ir::Type kType = sizeof(Float) == 4 ? ir::Type::F32 : ir::Type::F64;
  struct Results {
    Float wide[kWide], narrow[kNarrow], scalar;
  };

  Compiled(Opcode opcode, MathInstructions instructions) {
    ir::Values operands(infoOf(opcode).shape == ir::Shape::FloatUnary ? 1 : 2, function_.undefined(kType));
    op_ = ir::Builder::atEnd(function_.body()).emit(opcode, operands)->op();

    LlvmBuilder code;
    Term call = code.argument(), results = call + offsetof(Call, results);
    for (unsigned lanes : {kWide, kNarrow, 0u}) {
      std::vector<Term> terms = {code.load(kType, call, lanes), code.load(kType, call + offsetof(Call, y), lanes)};
      terms.resize(operands.size());
      code.store(results, emitMath(opcode, terms, instructions));
      results = results + lanes * sizeof(Float);
    }
    code.finish(code.i32(0));
    optimise(code.module());
    code_ = loadFunction(compileFunction(code.module(), LlvmBuilder::kFunctionName));
  }

  Results run(const Float* x, const Float* y) const {
    Call call{};
    std::copy_n(x, kWide, call.x);
    std::copy_n(y, kWide, call.y);
    reinterpret_cast<int (*)(Call*)>(code_.get())(&call);
    return call.results;
  }

  Float reference(Float x, Float y) const {
    std::array operands = {ir::floatBits(x, kType), ir::floatBits(y, kType)};
    return static_cast<Float>(ir::asDouble(ir::evaluate(*op_, operands), kType));
  }

 private:
  struct Call {
    Float x[kWide], y[kWide];
    Results results;
  };

  ir::Function function_{ir::Function::Kind::Host, "maths"};
  ir::Op* op_;
  std::shared_ptr<void> code_;
};

/// Steps from one float to the other. Only a NaN is near a NaN, and nothing is near a number of the other sign.
template <class Float>
double ulpsApart(Float a, Float b) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b) ? 0 : INFINITY;
  if (std::signbit(a) != std::signbit(b)) return INFINITY;
  ir::Bits x = ir::floatBits(a, Compiled<Float>::kType), y = ir::floatBits(b, Compiled<Float>::kType);
  return static_cast<double>(std::max(x, y) - std::min(x, y));
}

/// Every pair of special values, then random numbers of any size, of moderate size, and near the edges of domains.
template <class Float>
std::array<std::vector<Float>, 2> samples() {
  using Limits = std::numeric_limits<Float>;
  std::vector<Float> special, x, y;
  for (Float size : std::initializer_list<Float>{0, Limits::denorm_min(), Limits::min(), 0.5, 1, 1.5, 2, 3, 4, 7,
                                                 Limits::max(), INFINITY, NAN})
    special.insert(special.end(), {size, -size});
  for (Float a : special)
    for (Float b : special) x.push_back(a), y.push_back(b);

  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  auto uniform = [&](double low, double high) { return std::uniform_real_distribution(low, high)(random); };
  auto draw = [&]() -> double {
    switch (random() % 6) {
      case 0: return ir::asDouble(random(), Compiled<Float>::kType);
      case 1: return std::copysign(std::exp2(uniform(-30, 30)), uniform(-1, 1));
      case 2: return uniform(-1.1, 1.1) * std::log(Limits::max()) * uniform(1, 1.5);
      case 3: return std::round(uniform(-2.5, 2.5)) + uniform(-1, 1) * std::exp2(uniform(-Limits::digits, 0));
      case 4: return uniform(-30, 30);
      default: return uniform(-3, 3);
    }
  };
  const char* wanted = std::getenv("UNWEAVE_MATH_SAMPLES");
  for (size_t count = wanted ? std::stoul(wanted) : 8000; x.size() < count || x.size() % kWide != 0;)
    x.push_back(draw()), y.push_back(draw());
  return {x, y};
}

/// CUDA's documented error bounds. The functions that are not listed are the reference itself.
struct Bound {
  Opcode opcode;
  double inFloat, inDouble;
};
constexpr Bound kBounds[] = {
    {Exp, 2, 1},    {Exp2, 2, 1},     {Exp10, 2, 1}, {Expm1, 1, 1}, {Log, 1, 1},   {Log2, 1, 1},  {Log10, 2, 1},
    {Log1p, 1, 1},  {Rsqrt, 2, 1},    {Cbrt, 1, 1},  {Rcbrt, 1, 1}, {Sin, 2, 2},   {Cos, 2, 2},   {Tan, 4, 2},
    {SinPi, 1, 2},  {CosPi, 1, 2},    {Asin, 2, 2},  {Acos, 2, 2},  {Atan, 2, 2},  {Sinh, 3, 2},  {Cosh, 2, 1},
    {Tanh, 2, 1},   {Asinh, 3, 3},    {Acosh, 4, 3}, {Atanh, 3, 2}, {Erf, 2, 2},   {Erfc, 4, 5},  {NormCdf, 5, 5},
    {Lgamma, 6, 4}, {Tgamma, 5, 10},  {Pow, 4, 2},   {Atan2, 3, 2}, {Hypot, 3, 2}, {Ldexp, 0, 0}, {NextAfter, 0, 0},
    {Fmod, 0, 0},   {Remainder, 0, 0}};

template <class Float>
void expectWithin(double bound, Opcode opcode, MathInstructions instructions) {
  static const auto points = samples<Float>();
  auto [x, y] = points;
  if (opcode == Ldexp)
    for (Float& exponent : y) exponent = std::isnan(exponent) ? 0 : std::trunc(exponent);

  Compiled<Float> compiled(opcode, instructions);
  double worst = 0;
  size_t worstAt = 0, mismatches = 0;
  for (size_t first = 0; first < x.size(); first += kWide) {
    auto results = compiled.run(&x[first], &y[first]);
    mismatches += ulpsApart(results.scalar, results.wide[0]) != 0 || ulpsApart(results.narrow[1], results.wide[1]) != 0;
    for (size_t i = first; i < first + kWide; ++i) {
      double error = ulpsApart(results.wide[i - first], compiled.reference(x[i], y[i]));
      if (error > worst) worst = error, worstAt = i;
    }
  }
  EXPECT_LE(worst, bound) << "in " << nameOf(compiled.kType) << " at " << testing::PrintToString(x[worstAt]) << ", "
                          << testing::PrintToString(y[worstAt]);
  EXPECT_EQ(mismatches, 0u) << "the number of lanes changes the result in " << nameOf(compiled.kType);
}

class VectorMath : public testing::TestWithParam<Bound> {
 protected:
  void expectBounds(MathInstructions instructions) const {
    expectWithin<float>(GetParam().inFloat, GetParam().opcode, instructions);
    expectWithin<double>(GetParam().inDouble, GetParam().opcode, instructions);
  }
};

TEST_P(VectorMath, KeepsToCudasBounds) { expectBounds(hostMathInstructions()); }
TEST_P(VectorMath, KeepsToThemWithSse2) { expectBounds(MathInstructions::Sse2); }

TEST(Polynomials, AreExactWhereProgramsCountOnIt) {
  struct Case {
    Opcode opcode;
    float x, y, expected;
  };
  constexpr float kQuarterTurn = std::numbers::pi_v<float> / 2;
  constexpr Case kCases[] = {
      {Exp, 0, 0, 1},   {Exp, -INFINITY, 0, 0},    {Exp2, -7, 0, 0x1p-7},     {Log, 1, 0, 0},   {Log2, 1024, 0, 10},
      {Cos, 0, 0, 1},   {Sin, kQuarterTurn, 0, 1}, {Sin, 17.2787628f, 0, -1}, {Tanh, 20, 0, 1}, {Erf, 5, 0, 1},
      {Pow, 3, 5, 243}, {Pow, 10, 7, 1e7},         {Pow, 49, 0.5, 7}};
  for (auto [opcode, x, y, expected] : kCases) {
    std::vector xs(kWide, x), ys(kWide, y);
    EXPECT_EQ(Compiled<float>(opcode, hostMathInstructions()).run(xs.data(), ys.data()).scalar, expected)
        << infoOf(opcode).mnemonic << " " << x;
  }
}

INSTANTIATE_TEST_SUITE_P(Library, VectorMath, testing::ValuesIn(kBounds),
                         [](const auto& test) { return std::string(infoOf(test.param.opcode).mnemonic); });

}  // namespace
}  // namespace unweave::cpu
