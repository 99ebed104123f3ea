#include "transform/grid/SplitGrid.h"

#include <gmock/gmock.h>

#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::transform {
namespace {

using namespace ir;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

std::unique_ptr<Function> split(const std::string& kernel, void (*pass)(Function&) = splitAtGridBarriers) {
  auto function = parse(R"(func @k(%blocks: i64, %x: ptr<f32> noalias, %y: ptr<f32> noalias, %n: i32) {
                             launch %blocks, 1:i64, 1:i64, 32:i64, 1:i64, 1:i64, 0:i64 {
                               %t = thread_idx : i32
                               %at = ptr_add %x, %t scale=4 : ptr
                               )" +
                        kernel + "\n}\n}");
  verify(*function);
  pass(*function);
  verify(*function);
  rewrite::simplify(*function);
  EXPECT_FALSE(hasPhases(*function));
  for (const Op* store : collect(function->body(), Opcode::Store)) EXPECT_NE(store->operand(1)->type(), Type::Ptr);
  return function;
}

/// What the host does, such as "launch loop(launch load)".
std::string outline(const Region& region) {
  std::string text;
  for (const Op* op : region.ops()) {
    if (op->isPure() || op->is(Opcode::Alloc) || op->is(Opcode::Free)) continue;
    text.append(text.empty() ? "" : " ").append(op->info().mnemonic);
    for (const auto& nested : op->regions())
      if (!op->is(Opcode::Launch)) text += "(" + outline(*nested) + ")";
  }
  return text;
}

std::vector<std::string> allocations(const Function& function) {
  std::vector<std::string> names;
  for (const Op* op : collect(function.body(), Opcode::Alloc))
    names.push_back(op->result()->name + ":" + std::to_string(op->attributes.stride));
  return names;
}

std::string loopUntil(const std::string& limit, const std::string& flags = "") {
  return "%sum, %count = loop true, 0.0:f32, 0:i32 " + flags + R"( : f32, i32 (%s, %k) {
            %v = load %at : f32
            %next = fadd %s, %v : f32
            )" +
         (flags.empty() ? "grid_barrier" : "") + R"(
            store %at, %next
            %step = add %k, 1:i32 : i32
            %go = slt %step, )" +
         limit + R"( : bool
            yield %go, %next, %step
          }
          store %at, %sum)";
}

TEST(SplitGrid, StoresWhatWasLoadedAndRecomputesWhatIsCheap) {
  auto function = split(R"(%v = load %at : f32
                           %scale = stof %t : f32
                           store %at, %scale
                           grid_barrier
                           %product = fmul %v, %scale : f32
                           store %at, %product)");
  EXPECT_EQ(outline(function->body()), "launch launch");
  EXPECT_THAT(allocations(*function), ElementsAre("v_carried:4"));
}

TEST(SplitGrid, TheHostRunsALoopWhoseConditionItKnows) {
  auto function = split(loopUntil("%n"));
  EXPECT_EQ(outline(function->body()), "launch loop(launch launch) launch");
  EXPECT_THAT(allocations(*function), ElementsAre("sum_carried:4"));
}

TEST(SplitGrid, AnyOtherLoopRunsWhileAThreadIsActive) {
  auto function = split(loopUntil("%t", "evaluated"));
  EXPECT_EQ(outline(function->body()), "launch loop(fill launch load) launch");
  EXPECT_THAT(allocations(*function), UnorderedElementsAre("sum_carried:4", "active_carried:1", "all_done:4"));
}

TEST(SplitGrid, ABranchOnThreadsNeedsNothingReadBack) {
  auto function = split(R"(%inside = slt %t, %n : bool
                           if %inside {
                             store %at, 1.0:f32
                             grid_barrier
                             store %y, 2.0:f32
                           })");
  EXPECT_EQ(outline(function->body()), "launch launch");
}

TEST(SplitGrid, CarriesOnlyTheArraysThatALaterPhaseReads) {
  auto function = split(R"(%kept = shared 128:i64 stride=4 : ptr
                           %passing = shared 128:i64 stride=4 : ptr
                           %v = load %at : f32
                           store %kept, %v
                           store %passing, %v
                           barrier
                           %w = load %passing : f32
                           store %at, %w
                           grid_barrier
                           %u = load %kept : f32
                           store %y, %u)");
  EXPECT_THAT(allocations(*function), ElementsAre("kept_carried:4"));
}

TEST(SplitGrid, CarriesAPointerAsAnInteger) {
  auto function = split(R"(%v = load %at : f32
                           %negative = flt %v, 0.0:f32 : bool
                           %chosen = if %negative : ptr {
                             store %at, 0.0:f32
                             yield %y
                           } else {
                             yield %at
                           }
                           grid_barrier
                           store %chosen, 1.0:f32)");
  EXPECT_THAT(allocations(*function), ElementsAre("chosen_at_carried:8"));
}

TEST(SplitGrid, ForCheckingOneLaunchRunsFromAnyBarrierToTheNext) {
  EXPECT_EQ(outline(split(loopUntil("%n"), splitOnlyAtGridBarriers)->body()), "launch loop(fill launch load)");
  EXPECT_EQ(outline(split(loopUntil("%t", "evaluated"), splitOnlyAtGridBarriers)->body()), "launch");
}

}  // namespace
}  // namespace unweave::transform
