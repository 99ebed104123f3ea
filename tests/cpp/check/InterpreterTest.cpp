#include <fmt/core.h>
#include <gmock/gmock.h>

#include "check/interpreter/Interpreter.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "support/RunKernel.h"

namespace unweave::check {
namespace {

using test::blocks;
using test::named;
using test::threads;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// The kernel has the parameters %x and %y, and %t is the thread, with %mine pointing to its element of %y.
template <class X, class Y>
void run(std::string_view body, const runtime::LaunchRecord& shape, const X& x, const Y& y) {
  auto kernel = ir::parse(fmt::format(R"(kernel @k(%x: ptr<i32>, %y: ptr<i32>) {{
    %t = thread_idx axis=0 : i32
    %mine = ptr_add %y, %t scale=4 : ptr
    {}
  }})",
                                      body),
                          "k.cu");
  ir::verify(*kernel);
  test::runKernel(*interpret(std::move(kernel)), shape, x, y);
}

std::vector<int> results(std::string_view body, unsigned count) {
  std::vector<int> x(1), y(count, -1);
  run(body, threads(count), named("x", x), named("y", y));
  return y;
}

auto failsWith(const std::string& text) { return ThrowsMessage<ir::Error>(HasSubstr(text)); }

TEST(Interpreter, GivesEachThreadItsCoordinates) {
  std::vector<int> count = {0}, y(24);
  run(R"(%ty = thread_idx axis=1 : i32
         %bz = block_idx axis=2 : i32
         %size = grid_dim axis=2 : i32
         %a = mul %bz, %size : i32
         %b = add %a, %ty : i32
         %slot = atomic_add %x, 1:i32 : i32
         %at = ptr_add %y, %slot scale=4 : ptr
         store %at, %b)",
      {.grid = {2, 1, 3}, .block = {2, 2, 1}}, count, y);
  EXPECT_THAT(y, ElementsAre(0, 0, 1, 1, 0, 0, 1, 1, 3, 3, 4, 4, 3, 3, 4, 4, 6, 6, 7, 7, 6, 6, 7, 7));
}

TEST(Interpreter, ThreadsLeaveALoopWithTheirOwnValues) {
  EXPECT_THAT(results(R"(%go = slt 0:i32, %t : bool
    %f, %g, %n = loop %go, 0:i32, 1:i32, 0:i32 : i32, i32, i32 (%a, %b, %i) {
      %sum = add %a, %b : i32
      %next = add %i, 1:i32 : i32
      %again = slt %next, %t : bool
      yield %again, %b, %sum, %next
    }
    %isSmall = slt %n, 7:i32 : bool
    %r = if %isSmall : i32 {
      yield %f
    } else {
      yield 99:i32
    }
    store %mine, %r)",
                      9),
              ElementsAre(0, 1, 1, 2, 3, 5, 8, 99, 99));
}

TEST(Interpreter, ABarrierWaitsForThreadsThatExit) {
  EXPECT_THAT(results(R"(%s = shared 16:i64 stride=4 : ptr
    %own = ptr_add %s, %t scale=4 : ptr
    %stays = slt %t, 2:i32 : bool
    if %stays {
      %count = barrier_count true : i32
      %other = ptr_add %own, %count scale=4 : ptr
      %v = load %other : i32
      store %mine, %v
    } else {
      store %own, %t
      exit
    })",
                      4),
              ElementsAre(2, 3, -1, -1));
}

TEST(Interpreter, SharedArraysWithOneOffsetOverlap) {
  std::vector<int> y(1);
  run(R"(%a = shared 8:i64, 0:i64 : ptr
         %b = shared 4:i64, 4:i64 : ptr
         store %a, 30064771072:i64
         %v = load %b : i32
         store %y, %v)",
      {.sharedBytes = 8}, y, y);
  EXPECT_EQ(y[0], 7);
}

TEST(Interpreter, ShufflesStayInTheirSegments) {
  auto shuffled = [](std::string_view shuffle) {
    return results(fmt::format("%v = add %t, 10:i32 : i32\n%r = {} : i32\nstore %mine, %r", shuffle), 8);
  };
  EXPECT_THAT(shuffled("shuffle_index -1:i32, %v, 5:i32, 4:i32"), ElementsAre(11, 11, 11, 11, 15, 15, 15, 15));
  EXPECT_THAT(shuffled("shuffle_up -1:i32, %v, 1:i32, 4:i32"), ElementsAre(10, 10, 11, 12, 14, 14, 15, 16));
  EXPECT_THAT(shuffled("shuffle_down -1:i32, %v, 2:i32, 4:i32"), ElementsAre(12, 13, 12, 13, 16, 17, 16, 17));
  EXPECT_THAT(shuffled("shuffle_xor -1:i32, %v, 4:i32, 4:i32"), ElementsAre(10, 11, 12, 13, 10, 11, 12, 13));
  EXPECT_THAT(shuffled("shuffle_down -1:i32, %v, 6:i32, 32:i32"), ElementsAre(16, 17, 0, 0, 0, 0, 0, 0));
}

TEST(Interpreter, ATransposedShuffleSumsOverTheReaders) {
  EXPECT_THAT(results(R"(%v = stof %t : f32
    %r = shuffle_down -1:i32, %v, 1:i32, 4:i32 transposed : f32
    %n = ftos %r : i32
    store %mine, %n)",
                      8),
              ElementsAre(0, 0, 1, 5, 0, 4, 5, 13));
}

TEST(Interpreter, VotesMeetOnlyTheirWarpAndBranch) {
  std::vector<int> y = results(R"(%bit = and %t, 1:i32 : i32
    %isOdd = ne %bit, 0:i32 : bool
    %r = if %isOdd : i32 {
      %active = active_mask : i32
      yield %active
    } else {
      %isLate = slt 1:i32, %t : bool
      %votes = ballot 31:i32, %isLate : i32
      yield %votes
    }
    store %mine, %r)",
                               36);
  EXPECT_THAT((std::array{y[0], y[1], y[32], y[33]}), ElementsAre(0b10100, 0xaaaaaaaa, 0b101, 0b1010));
}

TEST(Interpreter, LocalsAndTapesBelongToOneThread) {
  EXPECT_THAT(results(R"(%l = local 4:i64 zeroed : ptr
    %tape = tape : tape
    %zero = load %l : i32
    store %l, %t
    push %tape, %l, %zero
    %p, %z = pop %tape : ptr, i32
    %v = load %p : i32
    %most = in_step_max %v : i32
    %a = add %v, %z : i32
    %r = add %a, %most : i32
    store %mine, %r)",
                      3),
              ElementsAre(2, 3, 4));
}

constexpr std::string_view kTakeLock = R"(loop true {
      %held = atomic_cas %x, 0:i32, 1:i32 : i32
      %again = ne %held, 0:i32 : bool
      yield %again
    }
)";

TEST(Interpreter, ThreadsTakeALockInTurn) {
  std::string body = std::string(kTakeLock) + R"(%v = load %y : i32
    %more = add %v, 2:i32 : i32
    store %y, %more
    %old = atomic_exchange %x, 0:i32 : i32
    barrier
    %total = load %y : i32
    barrier
    store %mine, %total)";
  EXPECT_THAT(results(body, 3), ElementsAre(5, 5, 5));
}

TEST(Interpreter, AWaitThatCannotEndIsAnError) {
  EXPECT_THAT([] { results(kTakeLock, 2); }, failsWith("this loop never ends, in thread (1,0,0)"));
}

TEST(Interpreter, NamesAnAccessOutsideItsArray) {
  std::vector<int> x(1), y(5);
  EXPECT_THAT([&] { run("store %mine, %t @7:3", blocks(2, 6), x, named("y", y)); },
              failsWith("k.cu:7:3: error: thread (5,0,0) of block (0,0,0) writes 'y[5]', but 'y' has 5 elements"));
  EXPECT_THAT([&] { run("%v = load %x : i32", threads(1), runtime::Argument{}, y); }, failsWith("a null pointer"));
  EXPECT_THAT([] { results("%p = ptr_add %x, -1:i32 scale=1 : ptr\n%v = load %p : i8", 1); }, failsWith("'x[-1]'"));
  EXPECT_THAT([] { results("%v = load %x : i64", 1); }, failsWith("reads 8 bytes at 'x[0]'"));
}

TEST(Interpreter, APointerCannotStepIntoTheNextArray) {
  std::vector<int> both(4);
  runtime::Argument x = named("x", both), y = named("y", both);
  x.buffer.bytes = y.buffer.bytes = 8;
  y.buffer.data += 8;
  y.bits += 8;
  for (std::string_view route :
       {"%p = select true, %past, %y : ptr", "%l = local 8:i64 : ptr\nstore %l, %past\n%p = load %l : ptr",
        "%tape = tape : tape\npush %tape, %past\n%p = pop %tape : ptr",
        "%i = ptr_to_int %x : i64\n%j = add %i, 9:i64 : i64\n%k = and %j, -4:i64 : i64\n%p = int_to_ptr %k : ptr"}) {
    std::string body = fmt::format("%past = ptr_add %x, 2:i32 scale=4 : ptr\n{}\nstore %p, 1:i32", route);
    EXPECT_THAT([&] { run(body, threads(1), x, y); }, failsWith("writes 'x[2]'")) << route;
  }
}

TEST(Interpreter, FollowsPointersThatTheHostStored) {
  std::vector<int> y(3), table = {4, 5};
  std::vector<int*> x = {table.data()};
  runtime::Buffer reachable = named("table", table).buffer;
  auto gather = [&](uint32_t count) {
    run("%p = load %x : ptr\n%at = ptr_add %p, %t scale=4 : ptr\n%v = load %at : i32\nstore %mine, %v",
        {.block = {count, 1, 1}, .reachable = {&reachable, 1}}, x, y);
  };
  gather(2);
  EXPECT_THAT(y, ElementsAre(4, 5, 0));
  EXPECT_THAT([&] { gather(3); }, failsWith("reads 'table[2]'"));
}

TEST(Interpreter, NamesAMisalignedAccess) {
  EXPECT_THAT([] { results("%v = load %mine align=8 : i32", 4); }, failsWith("reads 'y[1]' at a misaligned address"));
}

TEST(Interpreter, AFailureNamesItsThread) {
  EXPECT_THAT([] { results("%bad = eq %t, 2:i32 : bool\nif %bad {\nfail \"assertion failed\" @4:1\n}", 4); },
              failsWith("k.cu:4:1: error: assertion failed, in thread (2,0,0) of block (0,0,0)"));
}

TEST(Interpreter, Prints) {
  testing::internal::CaptureStdout();
  results("print %t, 0.5:f64 \"%d:%g \"", 2);
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "0:0.5 1:0.5 ");
}

}  // namespace
}  // namespace unweave::check
