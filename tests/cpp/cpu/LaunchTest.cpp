#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <numeric>
#include <thread>

#include "cpu/Kernels.h"
#include "cpu/plan/LoweredKernel.h"
#include "runtime/ThreadPool.h"

namespace unweave::cpu {
namespace {

using test::blocks;
using test::kernelOf;
using test::selecting;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr test::BlockShape kBlock = {64, 1, 1};

/// Every thread adds 1.0 to the element of %y that its index picks from the first %n.
constexpr std::string_view kHistogram = R"(
  %hash = mul %i, 7:i32 : i32
  %bin = urem %hash, %n : i32
  %at = ptr_add %y, %bin scale=8 : ptr
  %old = atomic_add %at, 1.0:f32 : f32)";

std::string additionPlanned(std::string_view body, uint32_t blockCount, size_t bytes) {
  auto kernel = kernelOf(body, kBlock);
  std::vector<runtime::Argument> arguments(kernel->numParameters());
  arguments[1].buffer.bytes = bytes;
  runtime::LaunchRecord record = blocks(blockCount, kBlock[0]);
  record.arguments = arguments;
  return plan(*kernel, record).additions.at(test::valueNamed(*kernel, "old")->op());
}

TEST(Launch, EveryBlockOfAGridRunsOnce) {
  std::vector<int> x, y(7 * 300 * 5);
  auto kernel = compile(kernelOf(R"(%by = block_idx axis=1 : i32
                                    %bz = block_idx axis=2 : i32
                                    %height = grid_dim axis=1 : i32
                                    %layer = ptr_add %y, %bz scale=8400 : ptr
                                    %line = ptr_add %layer, %by scale=28 : ptr
                                    %at = ptr_add %line, %block scale=4 : ptr
                                    %0 = atomic_add %at, %height : i32)",
                                 kBlock));
  test::runKernel(*kernel, {{7, 300, 5}, kBlock}, x, y, 0, selecting(false));
  EXPECT_THAT(y, Each(64 * 300));
}

TEST(Launch, PrivateCopiesChangeOnlyWhatWasAddedTo) {
  struct Element {
    float sum = 0.5F;
    uint32_t other = 0x7f800001;  // A signalling NaN, which adding zero would change.
    bool operator==(const Element&) const = default;
  };
  auto kernel = compile(kernelOf(kHistogram, kBlock));
  std::vector<Element> x, y(100);
  test::runKernel(*kernel, blocks(10'000, 64), x, y, 100, selecting(false));
  EXPECT_THAT(y, Each(Element{6400.5F}));
}

TEST(Launch, ThreadsMayShareAKernel) {
  auto kernel = compile(kernelOf(kHistogram, kBlock));
  std::vector<std::vector<float>> results(3, std::vector<float>(2));
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& y : results)
      threads.emplace_back([&] { test::runKernel(*kernel, blocks(5000, 64), y, y, 1, selecting(false)); });
  }
  EXPECT_THAT(results, Each(std::vector<float>{320'000, 0}));
}

TEST(Launch, AtomicsHandOutEachTicketOnce) {
  auto kernel = compile(kernelOf(R"(%ticket = atomic_add %x, 1:i32 : i32
                                    store %mine, %ticket)",
                                 kBlock));
  std::vector<int> x(1), y(64 * 4000), expected(y.size());
  test::runKernel(*kernel, blocks(4000, 64), x, y, 0, selecting(false));
  std::ranges::sort(y);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_TRUE(y == expected);
}

TEST(Launch, AThreadMayWaitForThoseBeforeIt) {
  auto kernel = compile(kernelOf(R"(loop true {
                                      %turn = load %x volatile : i32
                                      %waits = ne %turn, %i : bool
                                      yield %waits
                                    }
                                    %next = add %i, 1:i32 : i32
                                    fence
                                    store %x, %next volatile)",
                                 kBlock));
  std::vector<int> x(1);
  test::runKernel(*kernel, blocks(20, 64), x, x, 0, selecting(false));
  EXPECT_EQ(x[0], 20 * 64);
}

TEST(Launch, AFailureNamesItsLineBlockAndThread) {
  auto kernel = compile(kernelOf(R"(%bad = eq %i, %n : bool
                                    if %bad {
                                      fail "assertion 'i != n' failed" @12:3
                                    })",
                                 {8, 4, 1}));
  std::vector<int> x;
  auto run = [&](int n) { test::runKernel(*kernel, {{100'000, 1, 1}, {8, 4, 1}}, x, x, n, selecting(false)); };
  EXPECT_THAT([&] { run(32 * 5 + 19); },
              ThrowsMessage<ir::Error>(
                  HasSubstr("k.cu:12:3: error: assertion 'i != n' failed, in thread (3,2,0) of block (5,0,0)")));
  EXPECT_NO_THROW(run(-1));
}

TEST(Launch, ALocalThatCannotFitIsAnError) {
  auto kernel = compile(kernelOf(R"(%huge = local 4000000000000000000:i64 : ptr
                                    store %huge, %i)",
                                 kBlock));
  std::vector<int> x;
  EXPECT_THAT([&] { test::runKernel(*kernel, blocks(1, 64), x, x, 0, selecting(false)); },
              ThrowsMessage<ir::Error>(HasSubstr("out of memory")));
}

TEST(Launch, ATapeThatOutgrowsMemoryIsAnError) {
  auto kernel = compile(kernelOf(R"(%tape = tape : tape
                                    %v = load %mine : i32
                                    %endless = eq %n, 1:i32 : bool
                                    loop true {
                                      push %tape, %v @7:5
                                      yield %endless
                                    }
                                    %last = pop %tape : i32
                                    store %mine, %last)",
                                 kBlock));
  std::vector<int> y(64);
  auto run = [&](int n) { test::runKernel(*kernel, blocks(1, 64), y, y, n, selecting(false)); };
  run(0);

  rlimit original{};
  getrlimit(RLIMIT_AS, &original);
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit tight{pages * sysconf(_SC_PAGESIZE) + (rlim_t{64} << 20), original.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &tight), 0);
  EXPECT_THAT([&] { run(1); }, ThrowsMessage<ir::Error>(HasSubstr("k.cu:7:5: error: out of memory")));
  setrlimit(RLIMIT_AS, &original);
}

TEST(Launch, ActiveThreadsPrintInOrder) {
  auto kernel = compile(kernelOf(R"(%odd = trunc %i : bool
                                    %f = stof %i : f64
                                    if %odd {
                                      print %i, %f, %n "%d %.1f %d;"
                                    })",
                                 {5, 1, 1}));
  std::vector<int> x;
  testing::internal::CaptureStdout();
  test::runKernel(*kernel, blocks(1, 5), x, x, -7, selecting(false));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "1 1.0 -7;3 3.0 -7;");
}

TEST(Launch, OneKernelServesSmallAndHugeBuffers) {
  constexpr size_t kBytes = size_t{5} << 30;
  void* mapped = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(mapped, MAP_FAILED);
  auto* data = static_cast<int*>(mapped);
  auto kernel = compile(kernelOf(R"(%index = add %i, %n : i32
                                    %at = ptr_add %y, %index scale=4 : ptr
                                    store %at, %index)",
                                 kBlock));
  for (int first : {10, (1 << 30) - 20}) {
    runtime::Argument y{reinterpret_cast<uint64_t>(data), {static_cast<std::byte*>(mapped), (first + size_t{64}) * 4}};
    test::runKernel(*kernel, blocks(1, 64), y, y, first, selecting(false));
    for (int i = first; i < first + 64; ++i) EXPECT_EQ(data[i], i);
  }
  munmap(mapped, kBytes);
}

TEST(Launch, AHugeKernelWithADeepAddressIsStillRight) {
  constexpr int kSteps = 1100;
  std::string body = "%p0 = ptr_add %y, %i scale=4 : ptr\n";
  for (int step = 1; step <= kSteps; ++step)
    body += fmt::format("%p{} = ptr_add %p{}, %n scale=4 : ptr\n", step, step - 1);
  for (int step = kSteps; step > 0; --step)
    body += fmt::format("%c{0} = ne %i, {0}:i32 : bool\n if %c{0} {{\n store %p{0}, {0}:i32\n }}\n", step);
  std::vector<int> actual(8 * (kSteps + 1)), expected(actual.size());
  test::runKernel(*compile(kernelOf(body, {8, 1, 1})), blocks(1, 8), actual, actual, 8, selecting(false));
  test::runKernel(*check::interpret(kernelOf(body, {8, 1, 1})), blocks(1, 8), expected, expected, 8, selecting(false));
  EXPECT_TRUE(actual == expected);
}

TEST(Plan, SaysHowEachAdditionIsMade) {
  EXPECT_EQ(additionPlanned(kHistogram, 1, 800), "plain add on one worker");
  EXPECT_EQ(additionPlanned("%s = shared 4:i64, 0:i64 : ptr\n %old = atomic_add %s, %i : i32", 10'000, 0),
            "reduction over the lanes, then plain add");
  if (runtime::workerCount() == 1) GTEST_SKIP() << "the rest needs a second core";
  EXPECT_EQ(additionPlanned(kHistogram, 10'000, 800), "private copy per worker");
  EXPECT_EQ(additionPlanned(kHistogram, 10'000, size_t{1} << 30), "atomic");
  EXPECT_EQ(additionPlanned(std::string(kHistogram) + "\n %read = load %y : i32\n store %x, %read", 10'000, 800),
            "atomic");
  EXPECT_EQ(additionPlanned(std::string(kHistogram) + "\n store %x, %y", 10'000, 800), "atomic");
}

TEST(Plan, ListsTheCodeOfTheVersionThatALaunchSelects) {
  auto kernel = kernelOf(kHistogram, kBlock);
  std::vector<runtime::Argument> arguments(kernel->numParameters());
  runtime::LaunchRecord record = blocks(1, 64);
  record.arguments = arguments;
  EXPECT_EQ(indexWidthFor(record), IndexWidth::Narrow);
  EXPECT_THAT(listing(*kernel, record, Listing::Llvm), AllOf(HasSubstr("define"), HasSubstr("atomicrmw fadd")));
  EXPECT_THAT(listing(*kernel, record, Listing::Assembly), HasSubstr("kernel:"));
  arguments.back() = selecting(true);
  EXPECT_EQ(indexWidthFor(record), IndexWidth::Wide);
}

}  // namespace
}  // namespace unweave::cpu
