#include "autodiff/stencil/Regroup.h"

#include "rewrite/simplify/DeadCode.h"
#include "support/Rewrites.h"

namespace unweave::autodiff::stencil {
namespace {

using namespace ir;

const std::string kParameters = "%out: ptr<f32>, %a: f32, %b: f32, %p: f32, %q: f32";

void regroupWhatIsStored(Function& kernel) {
  Op& store = *collect(kernel.body(), Opcode::Store).front();
  store.setOperand(1, addBeforeMultiplying(Builder(store), store.operand(1)));
  rewrite::removeDeadCode(kernel);
}

TEST(Regroup, AddsAdjointsThatMeetTheSamePartials) {
  expectRewrite(regroupWhatIsStored, kParameters,
                R"(%ap = zmul %a, %p : f32
                   %twice = fadd %ap, %ap : f32
                   %apq = zmul %twice, %q : f32
                   %bp = zmul %b, %p : f32
                   %double = fadd %bp, %bp : f32
                   %minus = fneg %q : f32
                   %bpq = zmul %double, %minus : f32
                   %sum = fadd %apq, %bpq contract reassoc : f32
                   store %out, %sum)",
                R"(%minus = fmul %b, -1.0:f32 contract reassoc : f32
                   %both = fadd %a, %minus contract reassoc : f32
                   %first = zmul %both, %p : f32
                   %second = zmul %first, %q : f32
                   %sum = fmul %second, 2.0:f32 contract reassoc : f32
                   store %out, %sum)");
}

TEST(Regroup, LeavesDifferentPartialsAndSumsOfTheReplay) {
  for (const char* rest : {"%y = zmul %a, %q : f32\n%sum = fadd %x, %y contract reassoc : f32",
                           "%y = zmul %b, %p : f32\n%sum = fadd %x, %y : f32"}) {
    std::string body = "%x = zmul %a, %p : f32\n" + std::string(rest) + "\nstore %out, %sum";
    expectRewrite(regroupWhatIsStored, kParameters, body, body);
  }
}

}  // namespace
}  // namespace unweave::autodiff::stencil
