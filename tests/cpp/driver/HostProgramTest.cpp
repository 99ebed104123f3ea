#include <gmock/gmock.h>

#include "driver/arguments/Buffers.h"
#include "driver/execute/HostProgram.h"
#include "ir/Text.h"

namespace unweave::driver {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

runtime::Argument pointerInto(std::vector<float>& values) {
  return pointerTo({reinterpret_cast<std::byte*>(values.data()), values.size() * sizeof(float), "x", sizeof(float)});
}

/// Doubles x `steps` times, going to and fro between it and a temporary.
constexpr std::string_view PingPong = R"(func @f(%x: ptr<f32> noalias, %steps: i32, %blocks: i64) {
  %bytes = extent %x : i64
  %other = alloc %bytes : ptr
  %go = slt 0:i32, %steps : bool
  %last, %spare, %done = loop %go, %x, %other, 0:i32 : ptr, ptr, i32 (%from, %to, %step) {
    launch %blocks, 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 0:i64 {
      %i = block_idx axis=0 : i32
      %source = ptr_add %from, %i scale=4 : ptr
      %target = ptr_add %to, %i scale=4 : ptr
      %v = load %source : f32
      %twice = fadd %v, %v : f32
      store %target, %twice
    }
    %next = add %step, 1:i32 : i32
    %again = slt %next, %steps : bool
    yield %again, %to, %from, %next
  }
  %moved = ne %last, %x : bool
  if %moved {
    copy %x, %last, %bytes
  }
  free %other
})";

TEST(HostProgram, RunsLoopsOfLaunches) {
  HostProgram program(ir::parse(PingPong));
  for (uint64_t steps : {0, 3, 4}) {
    std::vector<float> x = {1, 3};
    program.run(std::vector<runtime::Argument>{pointerInto(x), {steps}, {2}}, *runtime::host(),
                launcherFor(Backend::Interpreter));
    EXPECT_THAT(x, ElementsAre(1 << steps, 3 << steps));
  }
}

TEST(HostProgram, ChecksTheShapeOfEachLaunch) {
  std::vector<float> x = {1};
  std::vector<runtime::Argument> arguments = {pointerInto(x), {1}, {uint64_t{1} << 32}};
  EXPECT_THAT(
      [&] { HostProgram(ir::parse(PingPong)).run(arguments, *runtime::host(), launcherFor(Backend::Interpreter)); },
      ThrowsMessage<ir::Error>(HasSubstr("is 4294967296, and must be from 0 to 2147483647")));
}

TEST(HostProgram, VisitShowsEachSiteOnceAndTouchesNothing) {
  std::vector<float> x = {1};
  std::vector<bool> inHostLoop;
  HostProgram(ir::parse(PingPong))
      .visitLaunchSites(
          std::vector<runtime::Argument>{pointerInto(x), {5}, {0}},
          [&](const LaunchSite& site, const runtime::LaunchRecord&) { inHostLoop.push_back(site.isInHostLoop()); });
  EXPECT_THAT(inHostLoop, ElementsAre(true));
  EXPECT_THAT(x, ElementsAre(1));
}

TEST(HostProgram, VisitShowsBothArmsButOneOfTwoVersions) {
  HostProgram program(ir::parse(R"(func @f(%c: bool) {
    %huge = alloc 1125899906842624:i64 : ptr
    %threads = load %huge : i64
    if %c {
      launch 1:i64, 1:i64, 1:i64, %threads, 1:i64, 1:i64, 0:i64 "first" {
      }
    }
    if %c versions {
      launch 1:i64, 1:i64, 1:i64, 2:i64, 1:i64, 1:i64, 0:i64 "twin" {
      }
    } else {
      launch 1:i64, 1:i64, 1:i64, 3:i64, 1:i64, 1:i64, 0:i64 "twin" {
      }
    }
  })"));
  std::vector<std::string> shown;
  program.visitLaunchSites(std::vector<runtime::Argument>{{0}},
                           [&](const LaunchSite& site, const runtime::LaunchRecord& record) {
                             shown.push_back(site.name() + std::to_string(record.block[0]));
                           });
  EXPECT_THAT(shown, ElementsAre("first1", "twin3"));
}

TEST(KernelCache, IsSharedByKernelsThatDifferOnlyInTheNamesOfParameters) {
  auto kernel = [](const std::string& name, const std::string& value) {
    return ir::parse("kernel @k(%" + name + ": ptr<f32>) {\n store %" + name + ", " + value + ":f32\n}");
  };
  KernelCache cache;
  const Executables* first = &cache.of(*kernel("x", "1.0"));
  EXPECT_EQ(&KernelCache(cache).of(*kernel("y", "1.0")), first);
  EXPECT_NE(&cache.of(*kernel("x", "2.0")), first);
}

TEST(HostProgram, CompilesAKernelWithEachValueOfAFlag) {
  HostProgram program(ir::parse(R"(func @f(%x: ptr<f32> noalias, %wanted: bool) {
    %flag = specialize %wanted : bool
    launch 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 0:i64 {
      %v = select %flag, 1.0:f32, 2.0:f32 : f32
      store %x, %v
    }
  })"));
  for (uint64_t wanted : {0, 1, 0}) {
    std::vector<float> x = {0};
    program.run(std::vector<runtime::Argument>{pointerInto(x), {wanted}}, *runtime::host(),
                [](const LaunchSite& site, const runtime::LaunchRecord& record) {
                  FunctionPtr kernel = site.kernelFor(record, Backend::Interpreter);
                  EXPECT_TRUE(ir::collect(kernel->body(), ir::Opcode::Select).empty());
                  site.launch(record, Backend::Interpreter, Products::ZeroWins);
                });
    EXPECT_THAT(x, ElementsAre(wanted ? 1 : 2));
  }
}

TEST(HostProgram, FailIsALaunchError) {
  HostProgram program(ir::parse("func @f() {\n  fail \"no luck\" @7:3\n}", "host.cu"));
  EXPECT_THAT([&] { program.run({}, *runtime::host(), launcherFor(Backend::Interpreter)); },
              ThrowsMessage<ir::Error>(HasSubstr("host.cu:7:3: error: no luck")));
}

}  // namespace
}  // namespace unweave::driver
