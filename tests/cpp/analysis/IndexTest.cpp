// Expressions, constant bounds and formulas, against what the threads of random kernels compute. The bounds that need a
// test at launch are in rewrite/EnumerationTest.cpp.
#include <gtest/gtest.h>

#include "analysis/index/ConstantBounds.h"
#include "analysis/index/Formulas.h"
#include "analysis/index/IndexExpr.h"
#include "support/Enumeration.h"
#include "support/IndexKernel.h"

namespace unweave::analysis {
namespace {

using namespace ir;
using test::Dice;
using test::Enumeration;
using test::IndexKernel;

using Check = std::function<bool(const Enumeration&, Value*)>;

/// Checks each integer and address wherever a thread uses it. `checkFor` is called once for each kernel.
void expectOfEveryUse(const std::function<Check()>& checkFor) {
  unsigned seeds = test::seedCount(150), runs = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    IndexKernel kernel(seed);
    Check check = checkFor();
    for (unsigned draw = 0; draw < 4; ++draw) {
      std::vector<int64_t> arguments = kernel.drawArguments();
      Enumeration run(kernel.host(), arguments);
      run.stepsLeft = 2'000;
      const Op* failed = nullptr;
      run.beforeOperation = [&](const Op& op) {
        for (Value* value : op.operands())
          if (!isFloat(value->type()) && !failed && !check(run, value)) failed = &op;
      };
      runs += run.run();
      ASSERT_FALSE(failed) << failed->info().mnemonic << ", seed " << seed << ", " << kernel.describe(arguments);
    }
  }
  EXPECT_GE(runs, 2 * seeds);
}

Bits valueOf(const IndexExpr& expr, const Indices& indices, const Enumeration& run) {
  Bits sum = 0;
  for (const auto& [atoms, factor] : expr.terms()) {
    Bits term = factor;
    for (unsigned atom : atoms)
      term *= asSigned(run.bitsOf(indices.atom(atom).value), indices.atom(atom).value->type());
    sum += term;
  }
  return sum;
}

TEST(IndexExpr, EqualsItsValueModuloItsType) {
  expectOfEveryUse([] {
    return [indices = Indices({})](const Enumeration& run, Value* value) mutable {
      Bits computed = valueOf(indices.of(value), indices, run), actual = run.bitsOf(value);
      std::optional<Indices::Form> form = indices.open(value);
      if (form && form->isExact) return static_cast<int64_t>(computed) == asSigned(actual, value->type());
      return truncated(computed, value->type()) == actual;
    };
  });
}

TEST(IndexExpr, KeepsTheLow32BitsThroughEveryCast) {
  expectOfEveryUse([] {
    return [indices = Indices({.wrapping = Indices::Wrapping::Listed})](const Enumeration& run, Value* value) mutable {
      Bits computed = valueOf(indices.of(value).modulo(Type::I32), indices, run);
      return truncated(truncated(computed, value->type()) ^ run.bitsOf(value), Type::I32) == 0;
    };
  });
}

TEST(IndexExpr, OpensAWidenedSumOnlyIfItCannotWrap) {
  auto function = parse(R"(func @f(%p: ptr, %i: i32) {
    %next = ptr_add %p, %i scale=4 : ptr
    %sure = add %i, 1:i32 nsw : i32
    %unsure = add 1:i32, %i : i32
    %a = ptr_add %p, %sure scale=4 : ptr
    %b = ptr_add %p, %unsure scale=4 : ptr
  })");
  std::vector<Op*> addresses = collect(function->body(), Opcode::PtrAdd);
  auto distanceTo = [&](size_t index, Indices::Wrapping wrapping) {
    Indices indices({.wrapping = wrapping});
    return (indices.of(addresses[index]->result()) - indices.of(addresses[0]->result())).asConstant();
  };
  EXPECT_EQ(distanceTo(1, Indices::Wrapping::Avoided), 4);
  EXPECT_EQ(distanceTo(2, Indices::Wrapping::Avoided), std::nullopt);
  EXPECT_EQ(distanceTo(2, Indices::Wrapping::Listed), 4);
}

TEST(ConstantBounds, HoldWhereverAValueIsUsed) {
  expectOfEveryUse([] {
    return [bounds = ConstantBounds()](const Enumeration& run, const Value* value) {
      return bounds.of(value).contains(Interval::of(run.bitsOf(value), value->type()));
    };
  });
}

double combined(Opcode opcode, double x, double y) {
  switch (opcode) {
    case Opcode::FAdd: return x + y;
    case Opcode::FMul: return x * y;
    case Opcode::FMin: return std::min(x, y);
    case Opcode::FMax: return std::max(x, y);
    default: return std::floor(std::max(x, 0.0) / std::max(y, 1.0));
  }
}

double valueOf(const Formula& formula, const std::vector<double>& sizes) {
  if (!formula.x) return formula.size ? sizes[formula.size->index()] : formula.least;
  return combined(formula.opcode, valueOf(*formula.x, sizes), valueOf(*formula.y, sizes));
}

TEST(Formulas, KeepTheirValuesAndAreComparedRightly) {
  using Ref = Formulas::Ref;
  using Rule = std::pair<Opcode, Ref (Formulas::*)(Ref, Ref)>;
  for (unsigned seed = 0; seed < test::seedCount(150) * 10; ++seed) {
    Dice dice(seed);
    Function function(Function::Kind::Host, "f");
    Formulas formulas;
    std::vector<double> sizes;
    std::vector<std::pair<Ref, double>> made;
    for (Interval limits : {Interval{1, 5}, Interval{0, 3}, Interval{-3, 3}}) {
      sizes.push_back(static_cast<double>(limits.low + dice.below(limits.high - limits.low + 1)));
      made.emplace_back(formulas.size(function.addParameter(Type::I32, "n"), limits), sizes.back());
    }
    for (double number : {-1.0, dice.oneOf({-2.0, 0.0, 1.0, 4.0})})
      made.emplace_back(formulas.constant(number), number);
    while (made.size() < 20) {
      Rule add{Opcode::FAdd, &Formulas::add}, multiply{Opcode::FMul, &Formulas::multiply};
      auto [opcode, rule] = dice.oneOf<Rule>({add,
                                              add,
                                              add,
                                              multiply,
                                              multiply,
                                              {Opcode::FMin, &Formulas::min},
                                              {Opcode::FMax, &Formulas::max},
                                              {Opcode::FDiv, &Formulas::divide}});
      auto [x, a] = made[dice.below(made.size())];
      auto [y, b] = made[dice.below(made.size())];
      Ref formula = (formulas.*rule)(x, y);
      if (std::max(-formula->least, formula->most) < 1e6) made.emplace_back(formula, combined(opcode, a, b));
    }
    for (auto [x, a] : made) {
      ASSERT_EQ(valueOf(*x, sizes), a) << "seed " << seed;
      ASSERT_TRUE(x->least <= a && a <= x->most) << "seed " << seed;
      for (auto [y, b] : made) ASSERT_LE(a - b, formulas.excess(x, y)) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace unweave::analysis
