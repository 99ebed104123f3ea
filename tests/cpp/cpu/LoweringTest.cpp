// The passes that run before any code is emitted.
#include "cpu/Kernels.h"
#include "cpu/plan/LoweredKernel.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::cpu {
namespace {

using namespace ir;
using test::kernelOf;
using test::valueNamed;
using testing::_;
using testing::ElementsAre;
using testing::Pair;
using testing::UnorderedElementsAre;

std::string describe(LanePattern pattern) {
  if (pattern.kind == LanePattern::Kind::Varying) return "varying";
  return fmt::format("{}{}", pattern.isLinear() ? "" : "usually ", pattern.stride);
}

/// The stride of %r over 16 lanes.
std::string patternOf(std::string_view body, test::BlockShape block = {64, 1, 1}) {
  auto kernel = kernelOf(body, block);
  return describe(LanePatterns(*kernel, 16, {}, 1000).of(valueNamed(*kernel, "r")));
}

/// The same, of the address of the last store once it has been narrowed.
std::string addressPattern(std::string_view body, bool buffersAreSmall = true) {
  auto kernel = kernelOf(body, {64, 1, 1});
  Addressing addressing = narrowAddresses(*kernel, analysis::PointsTo(*kernel), 16, buffersAreSmall);
  rewrite::removeDeadValues(kernel->body());
  verify(*kernel);
  return describe(
      LanePatterns(*kernel, 16, addressing, 1000).of(collect(kernel->body(), Opcode::Store).back()->operand(0)));
}

TEST(LanePatterns, FollowArithmetic) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"%r = mul %i, -3:i32 : i32", "-3"},
      {"%r = mul %i, %n : i32", "varying"},
      {"%r = sext %i : i64", "1"},
      {"%a = add %i, %n : i32\n %r = sext %a : i64", "usually 1"},
      {"%r = sdiv %i, 32:i32 : i32", "0"},
      {"%a = sub %i, 32:i32 : i32\n %r = sdiv %a, 32:i32 : i32", "usually 0"},
      {"%r = udiv %i, 8:i32 : i32", "varying"},
      {"%r = and %i, 31:i32 : i32", "1"},
      {"%r = srem %i, %n : i32", "usually 1"},
      {"%r = smin %i, %n : i32", "usually 1"},
      {"%r = slt %t, 32:i32 : bool", "0"},
      {"%r = slt %t, 40:i32 : bool", "varying"},
      {"%r = load %x : i32", "0"},
      {"%r = in_step_max %i : i32", "0"},
  };
  for (auto [body, expected] : cases) EXPECT_EQ(patternOf(body), expected) << body;
}

TEST(LanePatterns, KnowTheShapeOfTheBlock) {
  EXPECT_EQ(patternOf("%r = add %ty, 0:i32 : i32", {32, 4, 1}), "0");
  EXPECT_EQ(patternOf("%r = add %tx, 0:i32 : i32", {20, 4, 1}), "usually 1");
  EXPECT_EQ(patternOf("%r = add %tx, 0:i32 : i32", {4, 4, 4}), "varying");
}

TEST(LanePatterns, ACounterIsUniformOnlyInsideALoopThatLanesLeaveApart) {
  auto kernel = kernelOf(R"(%last = loop true, 0:i32 : i32 (%k) {
                              %next = add %k, 1:i32 : i32
                              %again = slt %next, %i : bool
                              yield %again, %next
                            })",
                         {64, 1, 1});
  LanePatterns patterns(*kernel, 16, {}, 1000);
  EXPECT_TRUE(patterns.of(valueNamed(*kernel, "k")).isUniform());
  EXPECT_FALSE(patterns.of(valueNamed(*kernel, "last")).isLinear());
}

TEST(Addressing, ProvesLanesConsecutiveInSmallBuffers) {
  constexpr std::string_view kShifted = R"(%a = add %i, %n : i32
                                           %b = zext %a : i64
                                           %at = ptr_add %y, %b scale=4 : ptr
                                           store %at, %i)";
  EXPECT_EQ(addressPattern(kShifted), "4");
  EXPECT_EQ(addressPattern(kShifted, false), "usually 4");
}

TEST(Addressing, FollowsAPointerRoundALoop) {
  EXPECT_EQ(addressPattern(R"(%a = add %i, %n : i32
                              %start = ptr_add %y, %a scale=8 : ptr
                              %end = loop true, %start : ptr (%p) {
                                store %p, %i
                                %next = ptr_add %p, %n scale=8 : ptr
                                yield false, %next
                              })"),
            "8");
}

TEST(Addressing, InterleavesALocalWhoseAccessesHaveOneSize) {
  constexpr std::string_view kLocal = R"(%array = local 40:i64 : ptr
                                         %at = ptr_add %array, %n scale=4 : ptr
                                         store %at, %i)";
  EXPECT_EQ(addressPattern(kLocal), "4");
  EXPECT_EQ(addressPattern(std::string(kLocal) + "\n store %at, 0:i8"), "40");
}

/// With gangs of a whole warp, whatever the processor.
LoweredKernel lower(std::string_view body) { return {*kernelOf(body, {128, 1, 1}), IndexWidth::Narrow, kWarpSize}; }

TEST(LanePatterns, AButterflyOverTheWholeWarpIsUniform) {
  auto isUniform = [](unsigned lanes) {
    LoweredKernel kernel = lower(test::butterfly("i", "r", lanes) + "store %mine, %r");
    return kernel.patterns->of(valueNamed(*kernel.function, "r")).isUniform();
  };
  EXPECT_TRUE(isUniform(32));
  EXPECT_FALSE(isUniform(16));
}

TEST(AccessGroups, JoinNeighboursUnlessAWriteStandsBetween) {
  auto fieldsWith = [](std::string_view between) {
    LoweredKernel kernel = lower(fmt::format(R"(%index = mul %i, %n : i32
                                                %next = add %index, 1:i32 : i32
                                                %low = ptr_add %x, %index scale=4 : ptr
                                                %high = ptr_add %x, %next scale=4 : ptr
                                                %a = load %high : f32
                                                {}
                                                %b = load %low : f32)",
                                             between));
    return kernel.accessGroups.at(valueNamed(*kernel.function, "a")->op()).fields.size();
  };
  EXPECT_EQ(fieldsWith("store %mine, %i"), 2U);
  EXPECT_EQ(fieldsWith("store %x, %i"), 1U);
  EXPECT_EQ(fieldsWith("warp_barrier -1:i32"), 1U);
}

TEST(AccessGroups, ScattersShareALoopUnlessALoadStandsBetween) {
  auto scattersWith = [](std::string_view between) {
    LoweredKernel kernel = lower(fmt::format(R"(%index = mul %i, %n : i32
                                                %far = mul %index, %i : i32
                                                %p = ptr_add %y, %index scale=4 : ptr
                                                %q = ptr_add %y, %far scale=4 : ptr
                                                %a = atomic_add %p, %i : i32
                                                {}
                                                %b = atomic_add %q, %i : i32)",
                                             between));
    return kernel.accessGroups.at(valueNamed(*kernel.function, "b")->op())
        .scatters.value_or(std::vector<const Op*>{})
        .size();
  };
  EXPECT_EQ(scattersWith(""), 2U);
  EXPECT_EQ(scattersWith("%seen = load %y : i32"), 1U);
}

TEST(Neighbours, AnAddressAtAUniformDistanceFollowsFromAnEarlierOne) {
  auto followsWith = [](std::string_view distance) {
    LoweredKernel kernel = lower(fmt::format(R"(%row = load %mine : i32
                                                %below = add %row, {} : i32
                                                %first = mul %row, %n : i32
                                                %second = mul %n, %below : i32
                                                %p = ptr_add %x, %first scale=4 : ptr
                                                %q = ptr_add %x, %second scale=4 : ptr
                                                %a = load %p : f32
                                                %b = load %q : f32)",
                                             distance));
    auto addressOf = [&](std::string_view name) { return valueNamed(*kernel.function, name)->op()->operand(0); };
    return addressOf("b")->op()->operand(0) == addressOf("a");
  };
  EXPECT_TRUE(followsWith("1:i32"));
  EXPECT_TRUE(followsWith("%block"));
  EXPECT_FALSE(followsWith("%t"));
}

TEST(FullGangs, AreWorthAVersionAtAnEdgeButNotWhereDataDecides) {
  auto versionsOn = [](std::string_view value) {
    return lower(fmt::format("%v = load %mine : i32\n %c = slt {}, %n : bool\n if %c {{\n store %mine, %i\n }}", value))
        .fullGangs.size();
  };
  EXPECT_EQ(versionsOn("%i"), 1U);
  EXPECT_EQ(versionsOn("%block"), 0U);
  EXPECT_EQ(versionsOn("%v"), 0U);
}

TEST(Prefetches, TheBlockWalksDownColumnsTogetherButNotAlongARow) {
  auto lowerWithStep = [](std::string_view step) {
    return lower(fmt::format(R"(%end = loop true, %i : i32 (%k) {{
                                  %at = ptr_add %y, %k scale=4 : ptr
                                  %e = load %at : f32
                                  %r = tanh %e : f32
                                  store %at, %r
                                  %next = add %k, {} : i32
                                  %again = slt %next, 9000:i32 : bool
                                  yield %again, %next
                                }})",
                             step));
  };
  LoweredKernel columns = lowerWithStep("%n"), row = lowerWithStep("128:i32");
  EXPECT_EQ(columns.program.phases.size(), 2U);
  EXPECT_EQ(row.program.phases.size(), 1U);
  EXPECT_EQ(columns.prefetches.prefetches.size(), 1U);
  EXPECT_THAT(row.prefetches.prefetches, UnorderedElementsAre(Pair(_, kCacheLine), Pair(_, kCacheLine)));
  EXPECT_EQ(columns.mostBlocksTogether, 16U);
  EXPECT_EQ(row.mostBlocksTogether, 1U);
}

TEST(Prefetches, SeeWhenEachThreadHasARowOfItsOwn) {
  auto walksRows = [](std::string_view row) {
    return threadsWalkRows(*kernelOf(fmt::format(R"(%start = mul {}, %n : i32
                                                    %end = loop true, %t : i32 (%k) {{
                                                      %index = add %start, %k : i32
                                                      %at = ptr_add %y, %index scale=4 : ptr
                                                      store %at, %k
                                                      yield false, %k
                                                    }})",
                                                 row),
                                     {64, 1, 1}));
  };
  EXPECT_TRUE(walksRows("%i"));
  EXPECT_FALSE(walksRows("%block"));
}

TEST(Prefetches, FindTheNextRowsOfWarps) {
  LoweredKernel kernel = lower(R"(%warp = sdiv %i, 32:i32 : i32
                                  %lane = and %t, 31:i32 : i32
                                  %start = mul %warp, %n : i32
                                  %end = loop true, %lane : i32 (%k) {
                                    %index = add %start, %k : i32
                                    %at = ptr_add %y, %index scale=4 : ptr
                                    store %at, %k
                                    %next = add %k, 32:i32 : i32
                                    %again = slt %next, %n : bool
                                    yield %again, %next
                                  })");
  ASSERT_FALSE(kernel.prefetches.prefetches.empty());
  const Op& ahead = *kernel.prefetches.prefetches.begin()->first->operand(0)->op();
  EXPECT_FALSE(ahead.operand(1)->isConstant()) << "the step is that of a block, which depends on %n";
}

TEST(CommonWork, IsWhatFollowsFromTheLaneAndFromMemoryAsABarrierLeftIt) {
  LoweredKernel kernel = lower(R"(%s = shared 512:i64, 0:i64 : ptr
                                  %lane = and %tx, 7:i32 : i32
                                  %wide = and %tx, 63:i32 : i32
                                  %ofLane = ptr_add %s, %lane scale=4 : ptr
                                  barrier
                                  %early = load %ofLane : i32
                                  %mixed = add %early, %wide : i32
                                  store %mine, %mixed
                                  %late = load %ofLane : i32
                                  %end, %total = loop true, 64:i32, %late : i32, i32 (%k, %sum) {
                                    barrier
                                    %next = ashr %k, 1:i32 : i32
                                    %grown = add %sum, %next : i32
                                    %again = slt 0:i32, %next : bool
                                    yield %again, %next, %grown
                                  }
                                  store %mine, %total)");
  for (std::string_view name : {"early", "next"})
    EXPECT_TRUE(kernel.commonWork.ops.contains(valueNamed(*kernel.function, name)->op())) << name;
  for (std::string_view name : {"mixed", "late", "grown"})
    EXPECT_FALSE(kernel.commonWork.ops.contains(valueNamed(*kernel.function, name)->op())) << name;
  EXPECT_EQ(kernel.commonWork.controls.size(), 1U);
}

std::vector<Opcode> endsOf(const Phases& phases) {
  std::vector<Opcode> ends(phases.size());
  std::ranges::transform(phases, ends.begin(), [](const Phase& phase) { return phase.end->opcode(); });
  return ends;
}

TEST(SplitAtBarriers, AKernelWithoutBarriersIsOnePhase) {
  auto kernel = kernelOf("if true {\n store %mine, %i\n }", {64, 1, 1});
  BlockProgram program = splitAtBarriers(*kernel);
  EXPECT_THAT(endsOf(program.phases), ElementsAre(Opcode::Yield));
  EXPECT_TRUE(program.kept.empty());
}

TEST(SplitAtBarriers, TheBlockTakesTheLoopsAroundABarrierAndKeepsWhatIsCostly) {
  auto kernel = kernelOf(R"(%loaded = load %mine : i32
                            %early = load %x : i32
                            %cheap = add %loaded, %early : i32
                            %costly = sdiv %early, %n : i32
                            %brief = sdiv %loaded, %n : i32
                            store %mine, %brief
                            %sum = loop true, %costly : i32 (%s) {
                              %go = slt %s, %n : bool
                              barrier
                              if %go {
                                store %mine, %cheap
                              }
                              yield %go, %costly
                            })",
                         {64, 1, 1});
  BlockProgram program = splitAtBarriers(*kernel);
  EXPECT_THAT(endsOf(program.phases), ElementsAre(Opcode::Loop, Opcode::Yield));
  EXPECT_THAT(endsOf(program.phases[0].regions[0]), ElementsAre(Opcode::Barrier, Opcode::Yield));
  std::vector<std::string> kept;
  kept.reserve(program.kept.size());
  for (const Value* value : program.kept) kept.push_back(value->name);
  EXPECT_THAT(kept, UnorderedElementsAre("cheap", "costly", "s", "go"));
}

}  // namespace
}  // namespace unweave::cpu
