#include "transform/kernel/Accumulate.h"

#include "support/Rewrites.h"

namespace unweave::transform {
namespace {

const std::string kParameters = "%p: ptr<f32> noalias, %x: f32, %c: bool, %d: bool";

TEST(Accumulate, SumsInARegisterAndAddsOnlyIfTheThreadDid) {
  expectRewrite(lowerAccumulation, kParameters,
                R"(loop %c {
                     if %d {
                       %old = atomic_add %p, %x : f32
                     }
                     yield %c
                   })",
                R"(%sum, %any = loop %c, 0.0:f32, false : f32, bool (%s, %a) {
                     %s1, %a1 = if %d : f32, bool {
                       %more = fadd %s, %x contract : f32
                       yield %more, true
                     } else {
                       yield %s, %a
                     }
                     yield %c, %s1, %a1
                   }
                   if %any {
                     %old = atomic_add %p, %sum summed : f32
                   })");
}

TEST(Accumulate, LeavesASumThatTheLoopLooksAt) {
  std::string body = R"(loop %c {
                          %old = atomic_add %p, %x : f32
                          %taken = atomic_exchange %p, 0.0:f32 : f32
                          %again = atomic_add %p, %taken : f32
                          yield %c
                        })";
  expectRewrite(lowerAccumulation, kParameters, body, body);
}

TEST(Accumulate, MergesExclusiveAdditionsIntoOnePlainAdd) {
  expectRewrite(lowerAccumulation, kParameters,
                R"(%a = atomic_add %p, %x, true gradient : f32
                   %b = atomic_add %p, 2.0:f32, true gradient : f32)",
                R"(%both = fadd %x, 2.0:f32 contract : f32
                   %old = load %p : f32
                   %new = fadd %old, %both : f32
                   store %p, %new gradient)");
}

}  // namespace
}  // namespace unweave::transform
