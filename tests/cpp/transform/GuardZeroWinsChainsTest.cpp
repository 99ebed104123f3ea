#include "transform/kernel/GuardZeroWinsChains.h"

#include "support/Rewrites.h"

namespace unweave::transform {
namespace {

const std::string kParameters = "%p: ptr<f32>, %g: f32, %x: f32";

TEST(GuardZeroWinsChains, OneTestStandsForAChain) {
  expectRewrite(guardZeroWinsChains, kParameters,
                R"(%a = zmul %g, %x : f32
                   %old = load %p : f32
                   %b = zmul %a, %x : f32
                   %c = fadd %b, %old : f32
                   store %p, %c)",
                R"(%old = load %p : f32
                   %a1 = fmul %g, %x : f32
                   %c1 = fma %a1, %x, %old : f32
                   %nan = fne %c1, %c1 : bool
                   %c = if %nan : f32 {
                     %a = zmul %g, %x : f32
                     %b = zmul %a, %x : f32
                     %sum = fadd %b, %old : f32
                     yield %sum
                   } else {
                     yield %c1
                   }
                   store %p, %c)");
}

TEST(GuardZeroWinsChains, LeavesASingleProduct) {
  std::string body = "%a = zmul %g, %x : f32\nstore %p, %a";
  expectRewrite(guardZeroWinsChains, kParameters, body, body);
}

}  // namespace
}  // namespace unweave::transform
