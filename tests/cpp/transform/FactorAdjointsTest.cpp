#include "transform/FactorAdjoints.h"

#include "transform/Rewrites.h"

namespace unweave::transform {
namespace {

const std::string kParameters = "%out: ptr<f32>, %g: f32, %p: f32, %q: f32, %r: f32";
const std::string kTwoPaths = R"(%a = zmul %g, %p : f32
                                 %b = zmul %g, %q : f32
                                 %twice = fadd %b, %b : f32
                                 %c = zmul %twice, %r : f32
                                 %minus = fneg %c : f32
                                 )";

TEST(FactorAdjoints, AddsTheSlopesOfTwoPaths) {
  expectRewrite(factorAdjoints, kParameters, kTwoPaths + "%d = fadd %a, %minus contract : f32\nstore %out, %d",
                R"(%s = zmul %q, %r : f32
                   %scaled = fmul %s, -2.0:f32 contract : f32
                   %t = fadd %p, %scaled contract : f32
                   %d = zmul %g, %t : f32
                   store %out, %d)");
}

TEST(FactorAdjoints, LeavesAPathThatOthersUseAndASumOfTheReplay) {
  for (const char* rest : {"%d = fadd %a, %minus contract : f32\nstore %out, %d\nstore %out, %b",
                           "%d = fadd %a, %minus : f32\nstore %out, %d"})
    expectRewrite(factorAdjoints, kParameters, kTwoPaths + rest, kTwoPaths + rest);
}

}  // namespace
}  // namespace unweave::transform
