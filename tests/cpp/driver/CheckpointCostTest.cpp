// What the backward function of a host loop launches, copies and allocates. Its values are tested in tests/python.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "driver/execute/Residuals.h"
#include "ir/Text.h"

namespace unweave::driver {
namespace {

constexpr uint64_t kSteps = 40, kRowBytes = 1024, kAmple = 1 << 30;

/// The threads that are `active` take the sine of one row to another, in `body`.
std::string loopOf(const std::string& rows, const std::string& body, const std::string& next) {
  return fmt::format(R"(func @f(%x: ptr<f32> noalias, %y: ptr<f32> noalias, %steps: i32, %active: i32) {{
    {}
    copy %a, %x, 1024:i64
    %last, %spare, %done = loop true, %a, %b, 0:i32 : ptr, ptr, i32 (%from, %to, %step) {{
      {}
      launch 1:i64, 1:i64, 1:i64, 256:i64, 1:i64, 1:i64, 0:i64 "step" {{
        %i = thread_idx : i32
        %inside = slt %i, %active : bool
        if %inside {{
          %source = ptr_add %from, %i scale=4 : ptr
          %target = ptr_add %to, %i scale=4 : ptr
          %v = load %source : f32
          %sine = sin %v : f32
          store %target, %sine
        }}
      }}
      %next = add %step, 1:i32 nsw : i32
      %again = slt %next, %steps : bool
      yield %again, %to, {}, %next
    }}
    copy %y, %last, 1024:i64
  }})",
                     rows, body, next);
}

const std::string kPingPong =
    loopOf("%a = alloc 1024:i64 stride=4 : ptr\n%b = alloc 1024:i64 stride=4 zeroed : ptr", "", "%from");
const std::string kHistory = loopOf("%a = alloc 41984:i64 stride=4 : ptr\n%b = ptr_add %a, 256:i32 scale=4 : ptr",
                                    "%after = ptr_add %to, 256:i32 scale=4 : ptr", "%after");

struct Cost : HostObserver {
  void allocates(const ir::Op& /*op*/, const runtime::Buffer& buffer, std::shared_ptr<std::byte> /*memory*/) override {
    if (buffer.name.starts_with("saved_")) saved += buffer.bytes;
  }
  bool permits(const ir::Op& op, std::span<const runtime::Argument> operands) override {
    if (op.is(ir::Opcode::Copy)) copied += operands[2].bits;
    return true;
  }

  uint64_t saved = 0, copied = 0, stepsForward = 0, steps = 0;
};

Cost costOf(const std::string& text, uint64_t active, uint64_t budget, bool isPulledOnce = true) {
  autodiff::Request request{.inputs = {0}, .outputs = {1}, .keepsValues = true, .isPulledOnce = isPulledOnce};
  ReversePrograms programs(finishReverseMode(*ir::parse(text), request), {});
  Cost cost;
  Launcher launcher = [&](const LaunchSite& site, const runtime::LaunchRecord&) {
    cost.steps += site.name() == "step";
  };
  launcher.observer = &cost;
  std::vector<std::byte> memory(kRowBytes);
  runtime::Argument row = pointerTo({memory.data(), kRowBytes});
  std::vector<runtime::Argument> primals = {row, row, {kSteps}, {active}};
  const runtime::Device& host = *runtime::host();
  std::vector<Scratch> owners;
  Residuals residuals;
  for (size_t bytes : measureResiduals(programs, primals, budget, host)) {
    size_t number = residuals.size();
    residuals.push_back(
        owners.emplace_back(bytes ? allocateResidual(programs, number, bytes, host) : Scratch{}).buffer);
    if (programs.residuals[number].name.starts_with("saved_") && bytes > 1) cost.saved += bytes;
  }
  programs.forward->run(argumentsFor(*programs.forward, primals, {}, {residuals, budget}), host, launcher);
  cost.stepsForward = cost.steps;
  Shadows derivatives = {{0, {row}}, {1, {row}}};
  programs.backward.run(argumentsFor(programs.backward, primals, derivatives, {residuals, budget}), host, launcher);
  return cost;
}

TEST(CheckpointCost, AStepThatReplacesItsBufferCopiesNothingAndRunsOnce) {
  Cost cost = costOf(kPingPong, 256, kAmple);
  EXPECT_EQ(cost.copied, 2 * kRowBytes) << "those of the source";
  EXPECT_EQ(cost.stepsForward, kSteps);
  EXPECT_EQ(cost.steps, kSteps);
}

TEST(CheckpointCost, AStepThatLeavesAnElementCopiesOneBuffer) {
  EXPECT_EQ(costOf(kPingPong, 255, kAmple).copied, (2 + kSteps - 1) * kRowBytes);
}

TEST(CheckpointCost, SwappedBuffersCountAsOneWhileAllFit) {
  uint64_t budget = (kSteps + 1) * kRowBytes;
  EXPECT_EQ(costOf(kPingPong, 256, budget).steps, kSteps);
  for (; budget > 3 * kRowBytes; budget -= 3 * kRowBytes) EXPECT_LE(costOf(kPingPong, 256, budget).saved, budget);
  EXPECT_GT(costOf(kPingPong, 256, 20 * kRowBytes).steps, kSteps);
}

TEST(CheckpointCost, ForManyPullbacksTheyAreKeptOnlyIfAllFit) {
  EXPECT_EQ(costOf(kPingPong, 256, kAmple, false).steps, kSteps);
  EXPECT_EQ(costOf(kPingPong, 256, 20 * kRowBytes, false).steps, costOf(kPingPong, 256, 20 * kRowBytes).steps + kSteps);
}

TEST(CheckpointCost, AHistoryIsNeverCopied) {
  Cost cost = costOf(kHistory, 256, 2 * kRowBytes);
  EXPECT_EQ(cost.copied, 2 * kRowBytes);
  EXPECT_EQ(cost.steps, kSteps);
}

}  // namespace
}  // namespace unweave::driver
