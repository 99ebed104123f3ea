// The passes around differentiation that deal with halves and with floats in integers, each alone.
#include "autodiff/WidenShadows.h"
#include "autodiff/bits/SwapLoops.h"
#include "autodiff/bits/Unpack.h"
#include "rewrite/simplify/DeadCode.h"
#include "support/Rewrites.h"
#include "transform/kernel/ExpandAtomics.h"

namespace unweave::autodiff {
namespace {

TEST(SwapLoops, UndoTheExpansionOfAnAtomic) {
  auto roundTrip = [](ir::Function& kernel) {
    transform::expandAtomics(kernel, false);
    EXPECT_EQ(collect(kernel.body(), ir::Opcode::AtomicCas).size(), 1);
    rewrite::removeDeadCode(kernel);
    recognizeSwapLoops(kernel);
  };
  for (std::string atomic : {"atomic_fmin", "atomic_fmax", "atomic_fmul"}) {
    std::string body = "%old = " + atomic + " %p, %x : f64";
    expectRewrite(roundTrip, "%p: ptr<f64>, %x: f64", body, body);
  }
}

TEST(Unpack, TheUpperHalfOfAFloatTakesItsDerivative) {
  expectRewrite(
      [](ir::Function& kernel) {
        unpackFloats(kernel);
        rewrite::removeDeadCode(kernel);
      },
      "%p: ptr<f32>, %x: f32",
      R"(%bits = bitcast %x : i32
         %upper = and %bits, -65536:i32 : i32
         %y = bitcast %upper : f32
         store %p, %y)",
      R"(%bits = bitcast %x : i32
         %upper = and %bits, -65536:i32 : i32
         %y = bitcast %upper : f32
         %z = surrogate %y, %x : f32
         store %p, %z)");
}

TEST(WidenShadows, ALocalSumOfHalvesBecomesOneOfFloats) {
  expectRewrite(
      [](ir::Function& kernel) {
        widenShadows(kernel);
        rewrite::removeDeadCode(kernel);
      },
      "%p: ptr<f32>, %i: i32, %x: f32",
      R"(%sums = local 8:i64 stride=2 : ptr
         %cell = ptr_add %sums, %i scale=2 : ptr
         %term = float_cast %x : bf16
         %old = atomic_add %cell, %term shadow : bf16
         %sum = load %cell shadow : bf16
         %wide = float_cast %sum : f32
         store %p, %wide)",
      R"(%sums = local 16:i64 stride=4 align=8 : ptr
         %cell = ptr_add %sums, %i scale=4 : ptr
         %old = atomic_add %cell, %x : f32
         %wide = load %cell : f32
         store %p, %wide)");
}

}  // namespace
}  // namespace unweave::autodiff
