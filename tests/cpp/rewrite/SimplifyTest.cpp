#include "rewrite/simplify/Simplify.h"

#include "support/Rewrites.h"
#include "transform/prepare/Contract.h"

namespace unweave::rewrite {
namespace {

const std::string kParameters = "%p: ptr<f32> noalias, %q: ptr<f32> noalias, %x: f32, %n: i32, %c: bool";

void expectSimplified(const std::string& before, const std::string& after) {
  expectRewrite(simplify, kParameters, before, after);
}

void expectUnchanged(const std::string& body) { expectSimplified(body, body); }

TEST(Simplify, FoldsAndShares) {
  expectSimplified(R"(%a = add 2:i32, 3:i32 : i32
                      %b = mul %a, %n nsw : i32
                      %d = mul %n, 5:i32 : i32
                      %z = sub %b, %d : i32
                      %e = add %z, %b : i32
                      print %e "%d")",
                   R"(%b = mul %n, 5:i32 : i32
                      print %b "%d")");
}

TEST(Simplify, KeepsWhatZerosAndNansWouldNotice) {
  expectUnchanged(R"(%a = fadd %x, 0.0:f32 : f32
                     %b = fmul %a, 0.0:f32 : f32
                     %d = zmul %b, inf:f32 : f32
                     %e = exp 1.0:f32 : f32
                     store %p, %d
                     store %q, %e)");
}

TEST(Simplify, TurnsAZeroWinsProductWithAChoiceIntoAChoice) {
  expectSimplified(R"(%slope = select %c, 1.0:f32, 0.0:f32 : f32
                      %g = zmul %slope, %x : f32
                      store %p, %g)",
                   R"(%g = select %c, %x, 0.0:f32 : f32
                      store %p, %g)");
}

TEST(Simplify, JoinsBranchesAndForwardsTheirValues) {
  expectSimplified(R"(%v = if %c : f32 {
                        %l = load %p : f32
                        yield %l
                      } else {
                        yield undef:f32
                      }
                      if %c {
                        if %c {
                          store %q, %v
                        }
                      })",
                   R"(if %c {
                        %l = load %p : f32
                        store %q, %l
                      })");
}

TEST(Simplify, FindsTheCounterOfALoopWithABreak) {
  expectSimplified(R"(%last = loop true, 0:i32 : i32 (%i) {
                        %stop = slt %n, %i : bool
                        %go, %next = if %stop : bool, i32 {
                          yield false, undef:i32
                        } else {
                          print %i "%d"
                          %j = add %i, 1:i32 : i32
                          yield %c, %j
                        }
                        yield %go, %next
                      })",
                   R"(%last = loop true, 0:i32 : i32 (%i) {
                        %stop = slt %n, %i : bool
                        %stay = not %stop : bool
                        %go = and %stay, %c : bool
                        %j = add %i, 1:i32 : i32
                        if %stop {
                        } else {
                          print %i "%d"
                        }
                        yield %go, %j
                      })");
}

TEST(Simplify, ReusesLoadsUnlessMemoryMayHaveChanged) {
  expectSimplified(R"(store %p, %x
                      store %q, 1.0:f32
                      %v = load %p : f32
                      print %v "%f")",
                   R"(store %p, %x
                      store %q, 1.0:f32
                      print %x "%f")");
  expectUnchanged(R"(store %p, %x
                     barrier
                     %v = load %p : f32
                     %r = ptr_add %p, %n scale=4 : ptr
                     store %r, 1.0:f32
                     %w = load %p : f32
                     print %v, %w "%f %f")");
}

TEST(Simplify, HoistsALoadOnlyFromALoopThatRuns) {
  auto loop = [](const std::string& go) {
    return "loop " + go + R"( {
      %v = load %p : f32
      %old = atomic_add %q, %v : f32
      yield %c
    })";
  };
  expectUnchanged(loop("%c"));
  expectSimplified(loop("true"), R"(%v = load %p : f32
                                    loop true {
                                      %old = atomic_add %q, %v : f32
                                      yield %c
                                    })");
}

TEST(Simplify, DropsUnreadStorageAndColumnsOfTapes) {
  expectSimplified(R"(%l = local 16:i64 stride=4 : ptr
                      %t = tape : tape
                      %s = loop %c, %x : f32 (%a) {
                        store %l, %a
                        push %t, %a, %n
                        %b = fmul %a, %a : f32
                        yield %c, %b
                      }
                      %v, %m = pop %t : f32, i32
                      print %m "%d")",
                   R"(%t = tape : tape
                      loop %c {
                        push %t, %n
                        yield %c
                      }
                      %m = pop %t : i32
                      print %m "%d")");
}

TEST(Simplify, UnrollsAButterfly) {
  expectSimplified(R"(%sum, %last = loop true, %x, 2:i32 : f32, i32 (%v, %offset) {
                        %other = shuffle_xor -1:i32, %v, %offset, 32:i32 : f32
                        %both = fadd %v, %other : f32
                        %half = sdiv %offset, 2:i32 : i32
                        %go = slt 0:i32, %half : bool
                        yield %go, %both, %half
                      }
                      store %p, %sum)",
                   R"(%a = shuffle_xor -1:i32, %x, 2:i32, 32:i32 : f32
                      %pairs = fadd %x, %a : f32
                      %b = shuffle_xor -1:i32, %pairs, 1:i32, 32:i32 : f32
                      %sum = fadd %pairs, %b : f32
                      store %p, %sum)");
}

TEST(Simplify, SeesWhatLaunchesDoToTheMemoryOfTheHost) {
  auto host = ir::parse(R"(func @f(%p: ptr<f32> noalias) {
    %unread = alloc 4:i64 : ptr
    fill %unread, 0:i8, 4:i64
    %before = load %p : f32
    %count = loop true, 1:i32 : i32 (%k) {
      launch 1:i64, 1:i64, 1:i64, 32:i64, 1:i64, 1:i64, 0:i64 {
        %v = load %p : f32
        %w = shuffle_xor -1:i32, %v, %k, 32:i32 : f32
        store %p, %w
      }
      %next = add %k, 1:i32 : i32
      %again = slt %next, 3:i32 : bool
      yield %again, %next
    }
    %after = load %p : f32
    %sum = fadd %before, %after : f32
    store %p, %sum
    free %unread
  })");
  simplify(*host);
  auto count = [&](ir::Opcode opcode) { return ir::collect(host->body(), opcode).size(); };
  EXPECT_EQ(count(ir::Opcode::Alloc) + count(ir::Opcode::Fill) + count(ir::Opcode::Free), 0u);
  EXPECT_EQ(count(ir::Opcode::Load), 3u);
  EXPECT_EQ(count(ir::Opcode::Launch), 1u);
}

TEST(Contract, FusesOnceAndOnlyWhereAllowed) {
  expectRewrite(transform::contractMultiplyAdds, kParameters,
                R"(%a = fmul %x, %x contract : f32
                   %b = fsub %x, %a contract : f32
                   %d = fmul %b, %b : f32
                   %e = fadd %d, %x contract : f32
                   store %p, %e)",
                R"(%m = fneg %x : f32
                   %b = fma %x, %m, %x : f32
                   %d = fmul %b, %b : f32
                   %e = fadd %d, %x : f32
                   store %p, %e)");
}

}  // namespace
}  // namespace unweave::rewrite
