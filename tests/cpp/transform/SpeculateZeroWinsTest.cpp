#include "transform/kernel/SpeculateZeroWins.h"

#include "support/Rewrites.h"

namespace unweave::transform {
namespace {

const std::string kParameters = "%p: ptr<f32>, %q: ptr<f32>, %g: f32, %x: f32";

TEST(SpeculateZeroWins, OneTestStandsForAllThatLeaves) {
  expectRewrite(speculateZeroWins, kParameters,
                R"(%a = zmul %g, %x : f32
                   %b = zmul %a, %x : f32
                   %c = fadd %b, %g : f32
                   store %p, %a
                   store %q, %c)",
                R"(%a = fmul %g, %x : f32
                   %c = fma %a, %x, %g : f32
                   store %p, %a
                   %both = fadd %a, %c : f32
                   store %q, %c
                   %nan = fne %both, %both : bool
                   if %nan {
                     fail restarts
                   })");
}

TEST(SpeculateZeroWins, FollowsANanThroughSharedMemoryOfOneType) {
  auto through = [](const std::string& product, const std::string& type, const std::string& early,
                    const std::string& late) {
    return "%s = shared 4:i64 : ptr\n%a = " + product + " %g, %x : f32\nstore %s, %a\n" + early +
           "barrier\n%b = load %s : " + type + "\nstore %p, %b\n" + late;
  };
  auto test = [](const std::string& name) {
    return "%nan = fne " + name + ", " + name + " : bool\nif %nan {\nfail restarts\n}\n";
  };
  expectRewrite(speculateZeroWins, kParameters, through("zmul", "f32", "", ""), through("fmul", "f32", "", test("%b")));
  expectRewrite(speculateZeroWins, kParameters, through("zmul", "i32", "", ""), through("fmul", "i32", test("%a"), ""));
}

TEST(SpeculateZeroWins, LeavesOtherValuesAlone) {
  std::string body = "%a = fmul %g, %x : f32\n%b = fadd %a, %x : f32\nstore %p, %b";
  expectRewrite(speculateZeroWins, kParameters, body, body);
}

}  // namespace
}  // namespace unweave::transform
