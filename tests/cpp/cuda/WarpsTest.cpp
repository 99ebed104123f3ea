// The passes on warps, against the interpreter's own collectives.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <numeric>

#include "check/interpreter/Interpreter.h"
#include "cuda/lower/LowerCollectives.h"
#include "cuda/lower/ReduceAdditions.h"
#include "ir/Builder.h"
#include "ir/Clone.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "support/RunKernel.h"

namespace unweave::cuda {
namespace {

using namespace ir;
using testing::HasSubstr;
using testing::Not;

std::unique_ptr<Function> kernelWith(const std::string& body) {
  return parse(fmt::format(R"(
    kernel @k(%x: ptr<f32> noalias, %y: ptr<f32> noalias, %n: i32) {{
      %t = thread_idx : i32
      %from = ptr_add %x, %t scale=4 : ptr
      %to = ptr_add %y, %t scale=4 : ptr
      %v = load %from : f32
      {}
    }})",
                           body));
}

/// The inputs are whole numbers, whose sums are the same in any order.
std::vector<float> run(const Function& kernel, unsigned threads, int n) {
  std::vector<float> x(threads), y(threads);
  std::iota(x.begin(), x.end(), 1.0F);
  verify(kernel);
  test::runKernel(*check::interpret(clone(kernel)), test::blocks(1, threads), x, y, n);
  return y;
}

/// Has each collective fail unless every existing lane that its mask names has reached it, as a GPU needs.
void guardMasks(Function& kernel) {
  Value* existing = Builder::atStart(kernel.body()).create(Opcode::ActiveMask, {}, {Type::I32}).result();
  auto hasMask = [](const Op& op) {
    return op.info().shape == Shape::Shuffle || op.is(Opcode::Ballot) || op.is(Opcode::WarpBarrier);
  };
  for (Op* op : collect(kernel.body(), hasMask)) {
    Builder at(*op);
    Value* absent = at.emit(Opcode::Xor, {existing, at.create(Opcode::ActiveMask, {}, {Type::I32}).result()});
    at.ifThen(at.emit(Opcode::Ne, {at.emit(Opcode::And, {absent, op->operand(0)}), at.zero(Type::I32)}),
              [](const Builder& wrong) { wrong.create(Opcode::Fail, {}, {}, {.text = "a lane never arrives"}); });
  }
}

std::string expectSameWhenLowered(const std::string& body, bool reduces = false) {
  auto original = kernelWith(body), lowered = clone(*original);
  if (reduces) reduceAdditions(*lowered);
  lowerCollectives(*lowered);
  std::string text = print(*lowered);
  for (const char* gone : {"transposed", "in_step_max", "active_mask"}) EXPECT_THAT(text, Not(HasSubstr(gone)));
  guardMasks(*lowered);
  for (unsigned threads : {32, 45, 64})
    for (int n : {0, 3, 21, 64})
      EXPECT_EQ(run(*lowered, threads, n), run(*original, threads, n)) << body << threads << ", " << n;
  return text;
}

TEST(LowerCollectives, TransposesEveryShuffleAmongAnyLanes) {
  for (const char* shuffle : {"index", "up", "down", "xor"})
    for (const char* selector : {"0:i32", "5:i32", "16:i32", "%n", "%mixed"})
      for (int width : {32, 8})
        expectSameWhenLowered(fmt::format(R"(
          %mixed = mul %t, 11:i32 : i32
          %scrambled = urem %mixed, 37:i32 : i32
          %here = slt %scrambled, %n : bool
          if %here {{
            %w = shuffle_{} -1:i32, %v, {}, {}:i32 transposed : f32
            store %to, %w
          }})",
                                          shuffle, selector, width));
}

TEST(LowerCollectives, KeepsTilesApart) {
  expectSameWhenLowered(R"(
    %first = and %t, 24:i32 : i32
    %tile = shl 255:i32, %first : i32
    %w = shuffle_index %tile, %v, %n, 8:i32 transposed : f32
    store %to, %w)");
}

TEST(LowerCollectives, LeavesAFullMaskWhereAllLanesArrive) {
  EXPECT_THAT(expectSameWhenLowered("%w = shuffle_xor -1:i32, %v, 1:i32, 32:i32 : f32\n store %to, %w"),
              Not(HasSubstr("ballot")));
}

std::string countDown(const std::string& step) {
  return fmt::format(R"(
    %count = urem %t, 5:i32 : i32
    %here = slt %t, %n : bool
    if %here {{
      %longest = in_step_max %count : i32
      %go = slt 0:i32, %longest : bool
      %last, %sum = loop %go, %longest, %v : i32, f32 (%left, %s) {{
        %k = add %left, -1:i32 nsw : i32
        %ran = slt %k, %count : bool
        %next = if %ran : f32 {{
          {}
          %more = fadd %s, %w : f32
          yield %more
        }} else {{
          yield %s
        }}
        %again = slt 0:i32, %k : bool
        yield %again, %k, %next
      }}
      store %to, %sum
    }})",
                     step);
}

TEST(LowerCollectives, CountsDownTogetherOnlyAroundCollectives) {
  EXPECT_THAT(expectSameWhenLowered(countDown("%w = shuffle_down -1:i32, %s, 1:i32, 32:i32 transposed : f32")),
              HasSubstr("ballot"));
  EXPECT_THAT(expectSameWhenLowered(countDown("%w = stof %k : f32")), Not(HasSubstr("ballot")));
}

TEST(LowerCollectives, FollowsLanesOutOfALoop) {
  expectSameWhenLowered(R"(
    %count = urem %t, 5:i32 : i32
    %go = slt %t, %n : bool
    %last, %sum = loop %go, 0:i32, %v : i32, f32 (%k, %s) {
      %lanes = active_mask : i32
      %together = pop_count %lanes : i32
      %w = stof %together : f32
      %more = fadd %s, %w : f32
      warp_barrier -1:i32
      %next = add %k, 1:i32 : i32
      %again = slt %next, %count : bool
      yield %again, %next, %more
    }
    store %to, %sum)");
}

TEST(ReduceAdditions, SumsOverTheBlockWhatNothingLooksAt) {
  std::string body = "%here = slt %t, %n : bool\n if %here {\n %old = atomic_add %y, %v : f32\n }";
  EXPECT_THAT(expectSameWhenLowered(body, true), HasSubstr("block_sum"));
  std::string watched = body + "\n barrier\n %total = load %y : f32\n barrier\n store %to, %total";
  EXPECT_THAT(expectSameWhenLowered(watched, true), AllOf(HasSubstr("warp_sum"), Not(HasSubstr("shared"))));
}

TEST(ReduceAdditions, LeavesAloneWhatFewThreadsShare) {
  for (const char* body : {"%old = atomic_add %to, %v : f32",
                           "%one = eq %t, 0:i32 : bool\n if %one {\n %old = atomic_add %y, %v : f32\n }",
                           "%old = atomic_add %y, %v : f32\n fence"})
    EXPECT_THAT(expectSameWhenLowered(body, true), Not(HasSubstr("shuffle")));
}

}  // namespace
}  // namespace unweave::cuda
