#include "autodiff/kinks/Kinks.h"
#include "rewrite/simplify/Simplify.h"
#include "support/Rewrites.h"

namespace unweave::autodiff {
namespace {

constexpr const char* kParameters = "%p: ptr<f32>, %x: f32";
constexpr const char* kMaximumAndSize = R"(
    %most = fmax %x, 0.0:f32 : f32
    %size = fabs %x : f32
    %y = fsub %most, %size : f32
    store %p, %y)";

void settle(ir::Function& kernel) {
  settleKinks(kernel, false);
  rewrite::simplify(kernel);
}

TEST(Kinks, OneThatMeetsAnotherTakesTheMeanAtTheTie) {
  expectRewrite(settle, kParameters, kMaximumAndSize,
                R"(%most = fmax %x, 0.0:f32 : f32
                   %sum = fadd %x, 0.0:f32 : f32
                   %mean = fmul %sum, 0.5:f32 : f32
                   %ties = feq %x, 0.0:f32 : bool
                   %chosen = select %ties, %mean, %most : f32
                   %settled = surrogate %most, %chosen : f32
                   %size = fabs %x : f32
                   %y = fsub %settled, %size : f32
                   store %p, %y)");
}

TEST(Kinks, ThoseOfAClampAreLeftAlone) {
  std::string clamp = R"(%most = fmax %x, 0.0:f32 : f32
                         %y = fmin %most, 1.0:f32 : f32
                         store %p, %y)";
  expectRewrite(settle, kParameters, clamp, clamp);
}

TEST(Kinks, ThoseOfADerivativeAreLeftAlone) {
  auto markAndSettle = [](ir::Function& kernel) {
    markKinksSettled(kernel);
    settle(kernel);
  };
  expectRewrite(markAndSettle, kParameters, kMaximumAndSize, kMaximumAndSize);
}

}  // namespace
}  // namespace unweave::autodiff
