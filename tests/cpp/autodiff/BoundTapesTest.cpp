// The storage and the work that bounded tapes take. tests/python has the values of many more kernels.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>

#include "analysis/memory/PointsTo.h"
#include "autodiff/Autodiff.h"
#include "autodiff/checkpoint/BoundTapes.h"
#include "check/interpreter/Interpreter.h"
#include "ir/Builder.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/simplify/Simplify.h"
#include "support/RunKernel.h"
#include "transform/finish/Outline.h"

namespace unweave::autodiff {
namespace {

using namespace ir;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

constexpr unsigned kBySize = 0;

/// One thread runs `%state = update(%state, %v = x[%k])` up to `limit`, and stores the last state to y.
std::unique_ptr<Function> backward(std::string_view update, unsigned checkpoints, std::string_view limit = "%n") {
  auto entry =
      parse(fmt::format(R"(func @f(%x: ptr<f64> noalias, %y: ptr<f64> noalias, %w: ptr<i32> noalias, %n: i32) {{
    launch 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 0:i64 {{
      %total, %end = loop true, 1.0:f64, 0:i32 : f64, i32 (%state, %k) {{
        %at = ptr_add %x, %k scale=8 : ptr
        %v = load %at : f64
        {}
        %k1 = add %k, 1:i32 nsw : i32
        %go = slt %k1, {} : bool
        yield %go, %next, %k1
      }}
      store %y, %total
    }}
  }})",
                        update, limit));
  auto function = reverseMode(*entry, {.inputs = {0}, .outputs = {1}}).backward;
  boundTapes(*function, checkpoints);
  verify(*function);
  EXPECT_THAT(collect(function->body(), Opcode::Tape), IsEmpty());
  rewrite::simplify(*function);
  return function;
}

/// The name and the bytes of each local array.
std::vector<std::string> localsOf(const Op& launch) {
  std::vector<std::string> locals;
  for (const Op* local : collect(launch.region(), Opcode::Local))
    locals.push_back(fmt::format("{} {}", local->result()->name, local->operand(0)->asInteger()));
  return locals;
}

Op& launchOf(const Function& function, size_t index = 0) { return *collect(function.body(), Opcode::Launch).at(index); }

constexpr std::string_view kRecurrence = "%p = fmul %state, %v : f64\n%next = sin %p : f64";

struct Outcome {
  std::vector<double> gradient;
  int sines;  ///< How many were computed.
};

Outcome runRecurrence(const std::vector<double>& x, unsigned checkpoints) {
  auto function = backward(kRecurrence, checkpoints);
  Op& launch = launchOf(*function);
  for (Op* sine : collect(launch.region(), Opcode::Sin))
    Builder(*sine).emit(Opcode::AtomicAdd, {function->parameter(2), function->integer(Type::I32, 1)});

  std::vector<double> gradient(x.size()), cotangent = {1};
  std::vector<int> sines = {0};
  transform::OutlinedKernel kernel = transform::outline(launch, analysis::PointsTo(*function));
  std::map<std::string, runtime::Argument> named = {{"x", test::argument(x)},
                                                    {"w", test::argument(sines)},
                                                    {"n", test::argument(static_cast<int>(x.size()))},
                                                    {"d_x", test::argument(gradient)},
                                                    {"d_y", test::argument(cotangent)}};
  std::vector<runtime::Argument> arguments;
  for (const Value* parameter : kernel.function->body().arguments())
    arguments.push_back(parameter->type() == Type::Bool ? test::argument(false) : named.at(parameter->name));
  check::interpret(std::move(kernel.function))->launch({.block = {1, 1, 1}, .arguments = arguments});
  return {gradient, sines[0]};
}

std::vector<double> chainRule(const std::vector<double>& x) {
  std::vector<double> states = {1}, gradient(x.size());
  for (double v : x) states.push_back(std::sin(states.back() * v));
  double adjoint = 1;
  for (size_t k = x.size(); k-- > 0;) {
    adjoint *= std::cos(states[k] * x[k]);
    gradient[k] = adjoint * states[k];
    adjoint *= x[k];
  }
  return gradient;
}

TEST(BoundTapes, IsRightForAnyTripCountAndAnyRoom) {
  for (unsigned checkpoints : {2u, 3u, kBySize}) {
    for (size_t trips : {1, 2, 3, 4, 7, 64, 65, 66, 150}) {
      std::vector<double> x(trips);
      for (size_t k = 0; k < trips; ++k) x[k] = 1 + 0.001 * static_cast<double>(k % 11);
      EXPECT_THAT(runRecurrence(x, checkpoints).gradient, testing::Pointwise(testing::DoubleNear(1e-13), chainRule(x)))
          << trips << " trips with room for " << checkpoints;
    }
  }
}

TEST(BoundTapes, RepeatsAnIterationNoMoreThanTheBinomialBound) {
  struct Case {
    unsigned slots;
    int trips, passes;  // trips = C(slots + passes, passes)
  };
  for (auto [slots, trips, passes] : {Case{64, 65, 1}, {64, 2145, 2}, {4, 1001, 10}, {2, 210, 19}}) {
    int sines = runRecurrence(std::vector<double>(trips, 1), slots).sines;
    EXPECT_GE(sines, trips - 1);
    EXPECT_LE(sines, trips * passes) << slots << " slots";
  }
}

TEST(BoundTapes, KeepsTheStateButNotTheCounter) {
  EXPECT_THAT(localsOf(launchOf(*backward(kRecurrence, 3))),
              UnorderedElementsAre("state_saved 24", "iteration_saved 12"));
}

TEST(BoundTapes, AShortLoopKeepsItsRecordsAndRunsOnlyOnce) {
  auto function = backward(kRecurrence, kBySize, "5:i32");
  EXPECT_THAT(localsOf(launchOf(*function)), UnorderedElementsAre("state_saved 40", "saved 40"));
  EXPECT_EQ(collect(function->body(), Opcode::Loop).size(), 2);
}

TEST(BoundTapes, AnUpdateInPlaceNeedsNoStorageIfEachElementIsVisitedOnce) {
  auto function = backward(R"(%j = mul %k, %n nsw : i32
    %element = ptr_add %y, %j scale=8 : ptr
    %old = load %element : f64
    %new = fmul %old, %v : f64
    store %element, %new
    %next = fadd %state, %new : f64)",
                           kBySize);
  EXPECT_THAT(localsOf(launchOf(*function, 0)), IsEmpty());
  EXPECT_THAT(localsOf(launchOf(*function, 1)), testing::Contains("y_written 16")) << "%n may be zero";
}

}  // namespace
}  // namespace unweave::autodiff
