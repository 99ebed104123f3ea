#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "check/hazards/Checker.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "support/RunKernel.h"

namespace unweave::check {
namespace {

using test::blocks;
using test::threads;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

/// %x and %flag are buffers of zeros and %s is shared; %xt and %st are the thread's elements, and %xn and %sn those of
/// the next. %first is true in thread 0, and %leader in block 0.
std::vector<Finding> findings(std::string_view body, runtime::LaunchRecord launch) {
  auto kernel = ir::parse(fmt::format(R"(kernel @k(%x: ptr<i32>, %flag: ptr<i32>) {{
    %s = shared 512:i64 stride=4 : ptr
    %t = thread_idx axis=0 : i32
    %b = block_idx axis=0 : i32
    %first = eq %t, 0:i32 : bool
    %leader = eq %b, 0:i32 : bool
    %xt = ptr_add %x, %t scale=4 : ptr
    %st = ptr_add %s, %t scale=4 : ptr
    %next = xor %t, 1:i32 : i32
    %xn = ptr_add %x, %next scale=4 : ptr
    %sn = ptr_add %s, %next scale=4 : ptr
    {}
  }})",
                                      body),
                          "k.cu");
  ir::verify(*kernel);
  std::vector<int> x(128), flag(2);
  std::array arguments = {test::named("x", x), test::named("flag", flag)};
  launch.arguments = arguments;
  Inspection inspection;
  KernelChecker(*kernel).check(launch, inspection);
  return inspection.findings.all();
}

/// Such as "grid-race 1 2".
std::vector<std::string> found(std::string_view body, const runtime::LaunchRecord& launch) {
  std::vector<std::string> summaries;
  for (const Finding& finding : findings(body, launch)) {
    summaries.emplace_back(nameOf(finding.kind));
    for (unsigned line : finding.lines) summaries.back() += fmt::format(" {}", line);
  }
  return summaries;
}

TEST(Checker, OnlyBarriersOrderTheLanesOfAWarp) {
  auto across = [](std::string_view between) {
    return found(fmt::format("store %st, %t @1:1\n{}\n%v = load %sn : i32 @3:1", between), threads(64));
  };
  EXPECT_THAT(across(""), ElementsAre("shared-race 1 3"));
  EXPECT_THAT(across("%u = shuffle_xor -1:i32, %t, 1:i32, 32:i32 : i32"), ElementsAre("shared-race 1 3"));
  EXPECT_THAT(across("fence"), ElementsAre("shared-race 1 3"));
  EXPECT_THAT(across("warp_barrier 65535:i32"), ElementsAre("shared-race 1 3"));
  EXPECT_THAT(across("warp_barrier -1:i32"), IsEmpty());
  EXPECT_THAT(across("barrier"), IsEmpty());
}

TEST(Checker, AnAtomicOfBlockScopeRacesBetweenBlocks) {
  std::string_view body = "%old = atomic_add %x, 1:i32 block_scope : i32 @1:1";
  EXPECT_THAT(found(body, threads(64)), IsEmpty());
  EXPECT_THAT(found(body, blocks(2, 64)), ElementsAre("grid-race 1"));
}

TEST(Checker, LanesThatAMaskNamesMayOnlyExit) {
  auto then = [](std::string_view rest) {
    return found(fmt::format("if %first {{\nwarp_barrier 3:i32 awaits @1:1\n}}\n{}", rest), threads(2));
  };
  EXPECT_THAT(then(""), IsEmpty());
  EXPECT_THAT(then("barrier @2:1"), ElementsAre("mask-mismatch 1 2"));
  EXPECT_THAT(then("%v = ballot 3:i32, %first awaits : i32 @2:1"), ElementsAre("mask-mismatch 1 2"));
  EXPECT_THROW(then("warp_barrier 3:i32 awaits @2:1"), ir::Error);
}

TEST(Checker, ExplainsThatABarrierCannotOrderBlocks) {
  std::string_view body = R"(%both = and %first, %leader : bool
    if %both {
      store %x, 0:i32 @9:19
    }
    barrier @10:3
    %old = atomic_add %x, 1:i32 : i32 @14:5)";
  EXPECT_THAT(found(body, threads(64)), IsEmpty());
  std::vector<Finding> races = findings(body, blocks(3, 64));
  ASSERT_EQ(races.size(), 1);
  EXPECT_EQ(
      races[0].diagnostic.render(),
      "k.cu:14:5: error: thread (0,0,0) of block (1,0,0) adds to 'x[0]' while thread (0,0,0) of block (0,0,0) may "
      "still be writing it\nk.cu:9:19: note: written here\n"
      "k.cu:10:3: note: __syncthreads() orders only the threads of one block\n"
      "help: use two launches, or pass --grid-barrier 10 (in Python, grid_barriers=[10]) to have the kernel split "
      "there");
}

TEST(Checker, ThreadsMayStoreOneValueAndReadItBack) {
  EXPECT_THAT(found("store %x, 7:i32 @1:1\n%v = load %x : i32 @2:1", blocks(3, 128)), IsEmpty());
  EXPECT_THAT(found("store %x, %b @1:1", blocks(2, 64)), ElementsAre("grid-race 1"));
  EXPECT_THAT(found("store %x, %t @1:1", threads(2)), ElementsAre("global-race 1"));
  EXPECT_THAT(found("if %first {\nstore %x, 0:i32 @1:1\n}\n%v = load %x : i32 @2:1", threads(2)),
              ElementsAre("global-race 1 2"));
  EXPECT_THAT(found("if %leader {\nstore %x, 1:i32 @1:1\n}\nstore %x, 2:i32 @1:1", blocks(2, 1)),
              ElementsAre("grid-race 1"));
}

TEST(Checker, AccessesRaceOnlyWhereTheirBytesMeet) {
  std::string bytes = "%p = ptr_add %x, %t scale=1 : ptr\nstore %p, 1:i8 @2:1\n";
  EXPECT_THAT(found("if %first {\nstore %x, 5:i64 @1:1\n}\nbarrier\n" + bytes, threads(8)), IsEmpty());
  EXPECT_THAT(found("if %first {\nstore %x, 5:i64 @1:1\n}\n" + bytes, threads(8)), ElementsAre("global-race 1 2"));
}

TEST(Checker, AtomicsMeetAtomicsAndVolatileAccesses) {
  auto beside = [](std::string_view other) {
    return found(fmt::format("%old = atomic_add %x, 1:i32 : i32 @1:1\n{}", other), threads(4));
  };
  EXPECT_THAT(beside("%v = atomic_smax %x, 9:i32 : i32 @2:1"), IsEmpty());
  EXPECT_THAT(beside("%v = load %x volatile : i32 @2:1"), IsEmpty());
  EXPECT_THAT(beside("%guess = load %x : i32 @2:1\n%v = atomic_cas %x, %guess, 1:i32 : i32"), IsEmpty());
  EXPECT_THAT(beside("%v = load %x : i32 @2:1"), ElementsAre("global-race 1 2"));
  EXPECT_THAT(found("store %xt, %t volatile @1:1\n%v = load %xn volatile : i32 @2:1", threads(2)),
              ElementsAre("global-race 1 2"));
}

TEST(Checker, AnExclusiveAtomicMustBeAlone) {
  EXPECT_THAT(found("%old = atomic_add %xt, 1:i32, true : i32 @1:1", threads(4)), IsEmpty());
  EXPECT_THAT(found("%old = atomic_add %xt, 0:i32, true : i32 @1:1", blocks(2, 4)), ElementsAre("grid-race 1"));
}

TEST(Checker, TheLastBlockSeesWhatTheOthersFenced) {
  auto lastBlock = [](std::string_view beforeBarrier, std::string_view afterBarrier) {
    return found(fmt::format(R"(%row = ptr_add %xt, %b scale=160 : ptr
      store %row, %t @1:1
      {}
      barrier
      if %first {{
        {}
        %count = atomic_add %flag, 1:i32 : i32
        store %s, %count
      }}
      barrier
      %ticket = load %s : i32
      %isLast = eq %ticket, 2:i32 : bool
      if %isLast {{
        %v = load %xn : i32 @2:1
      }})",
                             beforeBarrier, afterBarrier),
                 blocks(3, 40));
  };
  EXPECT_THAT(lastBlock("fence", ""), IsEmpty());
  EXPECT_THAT(lastBlock("", "fence"), IsEmpty());
  EXPECT_THAT(lastBlock("", ""), ElementsAre("grid-race 1 2"));
}

TEST(Checker, ALockOrdersItsHolders) {
  auto locked = [](std::string_view unlock) {
    return found(fmt::format(R"(loop true {{
        %held = atomic_cas %flag, 0:i32, 1:i32 : i32
        %again = ne %held, 0:i32 : bool
        yield %again
      }}
      %v = load %x : i32 @1:1
      %more = add %v, 1:i32 : i32
      store %x, %more @1:1
      {})",
                             unlock),
                 blocks(2, 70));
  };
  EXPECT_THAT(locked("fence\n%old = atomic_exchange %flag, 0:i32 : i32"), IsEmpty());
  EXPECT_THAT(locked("fence\nstore %flag, 0:i32 volatile"), IsEmpty());
  EXPECT_THAT(locked("%old = atomic_exchange %flag, 0:i32 : i32"),
              UnorderedElementsAre("global-race 1", "grid-race 1"));
}

TEST(Checker, AnAtomicLearnsOnlyOfThoseBeforeIt) {
  EXPECT_THAT(found(R"(store %xt, %t @1:1
    fence
    %ticket = atomic_add %flag, 1:i32 : i32
    %isFirst = eq %ticket, 0:i32 : bool
    if %isFirst {
      %v = load %xn : i32 @2:1
    })",
                    threads(2)),
              ElementsAre("global-race 1 2"));
}

TEST(Checker, AThreadMayReturnButNotSkipABarrier) {
  EXPECT_THAT(found("if %first {\nexit\n} else {\nbarrier @1:1\n}", threads(3)), IsEmpty());
  EXPECT_THAT(found("if %leader {\nbarrier @1:1\n} else {\nbarrier @2:1\n}", blocks(2, 3)), IsEmpty());
  EXPECT_THAT(found("if %first {\nbarrier @1:1\n}", threads(3)), ElementsAre("divergent-barrier 1"));
  EXPECT_THAT(found("if %first {\nbarrier @1:1\n} else {\nbarrier @2:1\n}\nexit", threads(3)),
              ElementsAre("divergent-barrier 1 2"));
}

TEST(Checker, GoesOnAfterABadAccess) {
  EXPECT_THAT(found(R"(%p = ptr_add %flag, %t scale=4 : ptr
    store %p, %t @1:1
    %v = load %xt align=8 : i32 @2:1)",
                    threads(8)),
              ElementsAre("out-of-bounds 1", "misaligned 2"));
}

TEST(Checker, AnUndefinedValueIsAFindingOnceItMatters) {
  std::string unwritten = "if %first {\nstore %s, %t\n}\nbarrier\n%v = load %st : i32 @1:1\n";
  std::string absent = "%v = shuffle_down 3:i32, %t, 1:i32, 32:i32 : i32 @1:1\n";
  for (const auto& [read, kind] :
       {std::pair(unwritten, "uninitialized-read 1"), std::pair(absent, "inactive-lane 1")}) {
    EXPECT_THAT(found(read + "%w = add %v, 1:i32 : i32\nstore %xt, %w @2:1", threads(2)), ElementsAre(kind));
    EXPECT_THAT(found(read + "store %st, %v\nbarrier\n%w = load %sn : i32\nstore %xt, %w", threads(2)),
                ElementsAre(kind));
    EXPECT_THAT(found(read + "%w = select %first, %v, 0:i32 : i32\nstore %xt, %w", threads(2)), IsEmpty());
  }
  EXPECT_THAT(found("%old = atomic_add %s, 1:i32 : i32 @1:1", threads(2)), ElementsAre("uninitialized-read 1"));
  EXPECT_THAT(found("if %leader {\nstore %s, %t\n}\n%v = load %s : i32 @1:1\nstore %xt, %v", blocks(2, 1)),
              testing::Contains("uninitialized-read 1"));
}

/// Random accesses to one word between barriers, with the races that plain vector clocks find among all of them.
class RandomTrace {
 public:
  static constexpr unsigned kThreads = 96;

  explicit RandomTrace(unsigned seed) : random_(seed), clocks_(kThreads, std::vector<unsigned>(kThreads)) {
    for (unsigned step = 1; step <= 14; ++step) {
      unsigned choice = random_() % 10;
      if (choice < 5)
        access(step);
      else
        synchronize(step, choice == 5);
    }
  }

  std::string text;
  std::set<std::string> races;

 private:
  struct Past {
    unsigned thread, step, line;
  };

  /// Lines 1 and 2 read, and line 3 writes a new value.
  void access(unsigned step) {
    unsigned thread = random_() % 4 + (random_() % 4 == 0 ? random_() % 3 * 32 : 0), line = random_() % 3 + 1;
    text += fmt::format("%is{0} = eq %t, {1}:i32 : bool\nif %is{0} {{\n{2} @{3}:1\n}}\n", step, thread,
                        fmt::format(fmt::runtime(line == 3 ? "store %x, {}:i32" : "%v{} = load %x : i32"), step), line);
    for (const Past& past : past_) {
      if (past.thread == thread || past.step < clocks_[thread][past.thread] || std::max(line, past.line) != 3) continue;
      unsigned other = std::min(line, past.line);
      races.insert(other == 3 ? "global-race 3" : fmt::format("global-race {} 3", other));
    }
    past_.push_back({thread, step, line});
  }

  void synchronize(unsigned step, bool wholeBlock) {
    unsigned mask = random_() % 16;
    text += wholeBlock ? "barrier\n"
                       : fmt::format(
                             "%bit{0} = lshr {1}:i32, %t : i32\n%in{0} = trunc %bit{0} : bool\n"
                             "if %in{0} {{\nwarp_barrier {1}:i32\n}}\n",
                             step, mask);
    auto takesPart = [&](unsigned thread) { return wholeBlock || (thread < 4 && (mask >> thread & 1)); };
    std::vector<unsigned> joint(kThreads);
    for (unsigned thread = 0; thread < kThreads; ++thread)
      for (unsigned other = 0; takesPart(thread) && other < kThreads; ++other)
        joint[other] = std::max(joint[other], other == thread ? step : clocks_[thread][other]);
    for (unsigned thread = 0; thread < kThreads; ++thread)
      if (takesPart(thread)) clocks_[thread] = joint;
  }

  std::mt19937 random_;
  std::vector<std::vector<unsigned>> clocks_;
  std::vector<Past> past_;
};

TEST(Checker, AgreesWithVectorClocks) {
  unsigned clean = 0;
  for (unsigned seed = 0; seed < 1500; ++seed) {
    RandomTrace trace(seed);
    std::vector<std::string> races = found(trace.text, threads(RandomTrace::kThreads));
    ASSERT_THAT(races, testing::IsSubsetOf(trace.races)) << trace.text;
    ASSERT_EQ(races.empty(), trace.races.empty()) << trace.text;
    clean += races.empty();
  }
  EXPECT_GT(clean, 100);
}

}  // namespace
}  // namespace unweave::check
