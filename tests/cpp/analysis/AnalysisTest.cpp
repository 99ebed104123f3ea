#include <gtest/gtest.h>

#include "analysis/Named.h"
#include "analysis/control/Uniformity.h"
#include "analysis/control/Waits.h"
#include "analysis/memory/Effects.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Text.h"

namespace unweave::analysis {
namespace {

TEST(PointsTo, TellsFieldsApartInAnArrayOfStructs) {
  auto f = ir::parse(R"(kernel @f(%x: ptr<f32> noalias, %y: ptr<f32> noalias, %k: i32, %c: bool) {
    %slots = local 48:i64 stride=16 : ptr
    %slot = ptr_add %slots, %k scale=16 : ptr
    %second = ptr_add %slot, 8:i32 scale=1 : ptr
    store %slot, %x
    store %second, %y
    %first = load %slots : ptr
    %either = select %c, %slot, %second : ptr
    %any = load %either : ptr
    %wild = load %x : ptr
  })");
  PointsTo pointsTo(*f);
  EXPECT_EQ(pointsTo.of(named(*f, "first")).single(), named(*f, "x"));
  EXPECT_EQ(pointsTo.of(named(*f, "any")).targets.size(), 2);
  EXPECT_TRUE(pointsTo.of(named(*f, "wild")).isUnknown);
  EXPECT_FALSE(pointsTo.mayOverlap(*named(*f, "first")->op(), *ir::collect(f->body(), ir::Opcode::Store)[1]));
  EXPECT_TRUE(pointsTo.mayOverlap(*named(*f, "first")->op(), *ir::collect(f->body(), ir::Opcode::Store)[0]));
}

TEST(PointsTo, FindsEveryOffsetThatALoopStepsTo) {
  auto f = ir::parse(R"(kernel @f(%c: bool) {
    %record = local 20:i64 stride=20 : ptr
    %start = ptr_add %record, 2:i32 scale=1 : ptr
    %end = loop true, %start : ptr (%p) {
      %next = ptr_add %p, -2:i32 scale=4 : ptr
      yield %c, %next
    }
  })");
  PointsTo pointsTo(*f);
  const Target& end = pointsTo.of(named(*f, "end")).targets.at(0);
  EXPECT_EQ(end.offsets, ByteSet(0b0100'0100'0100'0100'0100));
  EXPECT_EQ(pointsTo.bytesAt(end, 3), ByteSet(0b1101'1101'1101'1101'1101));
}

TEST(Effects, FollowPointersAroundLoops) {
  auto f = ir::parse(R"(kernel @f(%a: ptr<f32>, %b: ptr<f32>, %sum: ptr<f32>, %in: ptr<f32>, %c: bool) {
    %p1, %q1 = loop %c, %a, %b : ptr, ptr (%p, %q) {
      %v = load %in align=16 : f32
      store %p, %v
      %old = atomic_add %sum, %v : f32
      yield %c, %q, %p
    }
  })");
  auto effects = bufferEffects(*f);
  EXPECT_TRUE(effects[0].isWritten && effects[1].isWritten && !effects[1].isRead && !effects[1].isOnlyAddedTo);
  EXPECT_TRUE(effects[2].isOnlyAddedTo && !effects[2].isRead);
  EXPECT_TRUE(effects[3].isRead && !effects[3].isWritten);
  EXPECT_EQ(effects[3].alignment, 16);
}

TEST(Effects, ALockIsASpinWaitButARetryIsNot) {
  auto withExpected = [](const std::string& expected) {
    return ir::parse(R"(kernel @f(%p: ptr<i32>, %guess: i32) {
      loop true {
        %seen = atomic_cas %p, )" +
                     expected + R"(, 1:i32 : i32
        %again = ne %seen, 0:i32 : bool
        yield %again
      }
    })");
  };
  EXPECT_TRUE(hasSpinWait(withExpected("0:i32")->body()));
  EXPECT_FALSE(hasSpinWait(withExpected("%guess")->body()));
}

TEST(Uniformity, ACounterVariesOnlyAfterADivergentLoop) {
  auto f = ir::parse(R"(kernel @f(%x: ptr<f32>) {
    %t = thread_idx : i32
    %count = loop true, 0:i32 : i32 (%k) {
      %at = ptr_add %x, %k scale=4 : ptr
      %v = load %at : f32
      %next = add %k, 1:i32 : i32
      %go = slt %next, %t : bool
      yield %go, %next
    }
    %top = in_step_max %count : i32
  })");
  Uniformity block(*f), inStep(*f, Uniformity::Group::InStep);
  EXPECT_TRUE(block.isUniform(named(*f, "v")));
  EXPECT_FALSE(block.isReachedUniformly(*named(*f, "v")->op()));
  EXPECT_FALSE(block.isUniform(named(*f, "count")));
  EXPECT_FALSE(block.isUniform(named(*f, "top")));
  EXPECT_TRUE(inStep.isUniform(named(*f, "top")));
}

}  // namespace
}  // namespace unweave::analysis
