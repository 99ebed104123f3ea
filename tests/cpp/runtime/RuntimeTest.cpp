#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cfenv>
#include <numeric>
#include <thread>

#include "runtime/MemoryPool.h"
#include "runtime/Print.h"
#include "runtime/ThreadPool.h"

namespace unweave::runtime {
namespace {

bool holdsInAChild(const std::function<bool()>& claim) {
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(claim() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool runsEachWorkerOnce(unsigned count) {
  std::vector<std::atomic<int>> calls(count);
  runOnWorkers(count, [&](unsigned worker) { ++calls[worker]; });
  return std::ranges::all_of(calls, [](const auto& n) { return n == 1; });
}

TEST(ThreadPool, RunsEachWorkerOnce) {
  for (unsigned count : {0, 1, 2, 37}) EXPECT_TRUE(runsEachWorkerOnce(count)) << count;
}

TEST(ThreadPool, OneWorkerIsTheCaller) {
  std::thread::id worker;
  runOnWorkers(1, [&](unsigned) { worker = std::this_thread::get_id(); });
  EXPECT_EQ(worker, std::this_thread::get_id());
}

TEST(ThreadPool, TakesNestedAndConcurrentCalls) {
  auto nested = [] { runOnWorkers(3, [](unsigned) { EXPECT_TRUE(runsEachWorkerOnce(5)); }); };
  std::jthread first(nested), second(nested), third(nested);
}

TEST(ThreadPool, ExceptionsReachTheCaller) {
  auto failLast = [](unsigned worker) {
    if (worker == 3) throw std::range_error("last");
  };
  EXPECT_THROW(runOnWorkers(4, failLast), std::range_error);
  EXPECT_TRUE(runsEachWorkerOnce(4));
}

TEST(ThreadPool, WorkersHaveTheDefaultFloatingPointEnvironment) {
  std::fesetround(FE_UPWARD);
  runOnWorkers(2, [](unsigned) { EXPECT_EQ(std::fegetround(), FE_TONEAREST); });
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

TEST(ThreadPool, AChildMakesItsOwn) {
  EXPECT_TRUE(runsEachWorkerOnce(4));
  EXPECT_TRUE(holdsInAChild([] {
    setenv("UNWEAVE_NUM_THREADS", "3", 1);
    std::atomic<int> begun = 0;
    runOnWorkers(workerCount(), [&](unsigned) {
      for (++begun; begun < 3;) std::this_thread::yield();
    });
    return workerCount() == 3 && allocate(1 << 20) != nullptr;
  }));
}

TEST(ThreadPool, RespectsAffinity) {
  EXPECT_TRUE(holdsInAChild([] {
    setenv("UNWEAVE_NUM_THREADS", "2 or so", 1);
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 && workerCount() == 1;
  }));
}

TEST(Memory, IsAlignedAndNeverNull) {
  for (size_t bytes : {0, 1, 300, 40'000, (2 << 20) - 1, 5 << 20}) {
    Allocation block = allocate(bytes);
    ASSERT_NE(block, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block.get()) % 256, 0);
    fillMemory(block.get(), 0, bytes);
  }
  EXPECT_THROW(allocate(SIZE_MAX), std::bad_alloc);
  EXPECT_THROW(allocate(size_t{1} << 60), std::bad_alloc);
}

TEST(Memory, ReusesAFreedBlockOnce) {
  constexpr size_t kBytes = 40 << 20;
  allocate(kBytes)[kBytes / 2] = std::byte{42};
  Allocation again = allocate(kBytes - 100), other = allocate(kBytes);
  EXPECT_EQ(again[kBytes / 2], std::byte{42});
  EXPECT_NE(again, other);
}

TEST(Memory, CopiesAndZeroesExactlyTheRange) {
  std::vector<uint8_t> from((3 << 20) + 7), to(from.size() + 1, 9);
  std::iota(from.begin(), from.end(), 1);
  auto* bytes = reinterpret_cast<std::byte*>(to.data());
  copyMemory(bytes, reinterpret_cast<std::byte*>(from.data()), from.size());
  EXPECT_TRUE(std::equal(from.begin(), from.end(), to.begin()));
  fillMemory(bytes, 0, from.size());
  EXPECT_EQ(std::ranges::count(to, 0), from.size());
  EXPECT_EQ(to.back(), 9);
}

std::string format(std::string_view text, const std::vector<uint64_t>& arguments) { return formatted(text, arguments); }

TEST(Print, ConvertsAsPrintfDoes) {
  EXPECT_EQ(format("%d %u %lld %#x %hhd%%", {0xffffffff, 0xffffffff, 0xffffffff, 255, 0x180}),
            "-1 4294967295 4294967295 0xff -128%");
  uint64_t number = std::bit_cast<uint64_t>(2.5);
  EXPECT_EQ(format("%07.2f|%-5g|%-6.1lf|%.f", {number, number, number, number}), "0002.50|2.5  |2.5   |2");
  EXPECT_EQ(format("%3c %p", {'a', 16}), "  a 0x10");
  EXPECT_EQ(conversionsIn("a %5.1f%%%llu"), (std::vector<std::string_view>{"%5.1f", "%llu"}));
}

TEST(Print, SurvivesBadFormats) {
  int untouched = 7;
  EXPECT_EQ(format("a%n %d", {reinterpret_cast<uint64_t>(&untouched), 1}), "a%n 1");
  EXPECT_EQ(untouched, 7);
  EXPECT_EQ(format("%d %d %", {1}), "1 %d %");
  EXPECT_EQ(format("%99999999999d %1$d", {1, 2}), "%99999999999d %1$d");
  EXPECT_EQ(format("[%s]", {42}), "[%s]");
}

}  // namespace
}  // namespace unweave::runtime
