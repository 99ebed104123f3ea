#include "autodiff/checkpoint/SpillLocals.h"

#include <gtest/gtest.h>

#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::autodiff {
namespace {

TEST(SpillLocals, TheLargestArraysGoFirstAndKeepTheirZeros) {
  auto function = ir::parse(R"(func @f(%y: ptr<f32> noalias, %i: i32) {
    launch 2:i64, 1:i64, 1:i64, 3:i64, 1:i64, 1:i64, 0:i64 {
      %large = local 50000:i64 zeroed stride=4 : ptr
      %small = local 40000:i64 stride=4 : ptr
      %a = load %large : f32
      %b = load %small : f32
      %sum = fadd %a, %b : f32
      store %y, %sum
    }
  })");
  spillLocalArrays(*function);
  rewrite::simplify(*function);
  ir::verify(*function);
  auto locals = collect(function->body(), ir::Opcode::Local), spills = collect(function->body(), ir::Opcode::Alloc);
  ASSERT_EQ(locals.size(), 1);
  ASSERT_EQ(spills.size(), 1);
  EXPECT_EQ(locals[0]->result()->name, "small");
  EXPECT_TRUE(spills[0]->operand(0)->is(6 * 50000));
  EXPECT_TRUE(spills[0]->hasFlag(ir::flag::Zeroed));
}

}  // namespace
}  // namespace unweave::autodiff
