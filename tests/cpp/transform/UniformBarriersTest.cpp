#include "transform/prepare/UniformBarriers.h"

#include "rewrite/simplify/Simplify.h"
#include "support/Rewrites.h"

namespace unweave::transform {
namespace {

void expectWidened(const std::string& before, const std::string& after) {
  auto pass = [](ir::Function& function) {
    makeBarriersUniform(function);
    ir::verify(function);
    rewrite::simplify(function);
  };
  std::string start = "%t = thread_idx : i32\n%c = slt %t, %n : bool\n";
  expectRewrite(pass, "%p: ptr<f32>, %n: i32", start + before, start + after);
}

TEST(UniformBarriers, PredicatesTheWorkAroundABarrier) {
  expectWidened(R"(if %c {
                     %v = load %p : f32
                     barrier
                     store %p, %v
                   } else {
                     exit
                   })",
                R"(%v = if %c : f32 {
                     %l = load %p : f32
                     yield %l
                   } else {
                     yield undef:f32
                   }
                   barrier
                   if %c {
                     store %p, %v
                   })");
}

TEST(UniformBarriers, LoopsWhileAnyThreadIsActive) {
  expectWidened(R"(%r = loop %c, %t : i32 (%i) {
                     barrier
                     %next = add %i, 8:i32 : i32
                     %go = slt %next, %n : bool
                     yield %go, %next
                   }
                   store %p, %r)",
                R"(%count = barrier_count %c : i32
                   %any = ne %count, 0:i32 : bool
                   %r, %unused = loop %any, %t, %c : i32, bool (%i, %active) {
                     barrier
                     %next = add %i, 8:i32 : i32
                     %go = slt %next, %n : bool
                     %kept = select %active, %next, %i : i32
                     %still = and %active, %go : bool
                     %left = barrier_count %still : i32
                     %again = ne %left, 0:i32 : bool
                     yield %again, %kept, %still
                   }
                   store %p, %r)");
}

TEST(UniformBarriers, AUniformLoopAfterAnEarlyReturnKeepsItsCounter) {
  expectWidened(R"(if %c {
                     %r = loop true, 0:i32 : i32 (%i) {
                       store %p, %i
                       barrier
                       %next = add %i, 1:i32 : i32
                       %go = slt %next, %n : bool
                       yield %go, %next
                     }
                   })",
                R"(%count = barrier_count %c : i32
                   %any = ne %count, 0:i32 : bool
                   %r = loop %any, 0:i32 : i32 (%i) {
                     if %c {
                       store %p, %i
                     }
                     barrier
                     %next = add %i, 1:i32 : i32
                     %go = slt %next, %n : bool
                     yield %go, %next
                   })");
}

}  // namespace
}  // namespace unweave::transform
