#include "transform/kernel/ReuseAcrossLoops.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "check/interpreter/Interpreter.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "support/RunKernel.h"

namespace unweave::transform {
namespace {

using namespace ir;

struct Pass {
  std::string guard = "%in", first = "%t", limit = "%n", shift = "1.0:f32", target = "%y";
};

/// Adds exp(x[c] - shift) to target[c].
std::string textOf(const Pass& pass, char tag) {
  return fmt::format(R"(if {1} {{
                          %end{0} = loop true, {2} : i32 (%c{0}) {{
                            %from{0} = ptr_add %x, %c{0} scale=4 : ptr
                            %to{0} = ptr_add {5}, %c{0} scale=4 : ptr
                            %v{0} = load %from{0} : f32
                            %d{0} = fsub %v{0}, {4} : f32
                            %e{0} = exp %d{0} : f32
                            %old{0} = atomic_add %to{0}, %e{0} : f32
                            %next{0} = add %c{0}, 2:i32 : i32
                            %again{0} = slt %next{0}, {3} : bool
                            yield %again{0}, %next{0}
                          }}
                        }}
                        )",
                     tag, pass.guard, pass.first, pass.limit, pass.shift, pass.target);
}

/// Also checks that the results stay the same, for rows that fit in the array and rows that do not.
bool reuses(const Pass& first, const Pass& second) {
  std::string text = R"(kernel @k(%x: ptr<f32> noalias, %y: ptr<f32> noalias, %n: i32) block=2x1x1 {
                          %t = thread_idx : i32
                          %other = xor %t, 1:i32 : i32
                          %in = slt %t, %n : bool
                          %leads = eq %t, 0:i32 : bool
                          )" +
                     textOf(first, 'a') + textOf(second, 'b') + "}";
  auto transformed = [&] {
    auto kernel = parse(text);
    reuseAcrossLoops(*kernel);
    verify(*kernel);
    return kernel;
  };
  for (int n : {1, 9, 128, 129, 200}) {
    auto resultOf = [&](std::unique_ptr<Function> kernel) {
      std::vector<float> x(200), y(200);
      for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i) / 200;
      test::runKernel(*check::interpret(std::move(kernel)), test::threads(2), x, y, n);
      return y;
    };
    EXPECT_EQ(resultOf(transformed()), resultOf(parse(text))) << n;
  }
  return !collect(transformed()->body(), Opcode::Local).empty();
}

TEST(ReuseAcrossLoops, KeepsWhatTheNextPassWouldComputeAgain) { EXPECT_TRUE(reuses({}, {})); }

TEST(ReuseAcrossLoops, NeedsTheSameIterationsAndTheSameValues) {
  EXPECT_FALSE(reuses({.guard = "%leads"}, {}));
  EXPECT_FALSE(reuses({.limit = "5:i32"}, {}));
  EXPECT_FALSE(reuses({}, {.first = "%other"}));
  EXPECT_FALSE(reuses({}, {.shift = "2.0:f32"}));
  EXPECT_FALSE(reuses({.target = "%x"}, {}));
}

}  // namespace
}  // namespace unweave::transform
