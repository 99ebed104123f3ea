#include <random>

#include "ir/Builder.h"
#include "rewrite/simplify/Simplify.h"
#include "support/Rewrites.h"

namespace unweave::rewrite {
namespace {

using namespace ir;
using enum Opcode;

/// The value of an expression in bytes, or nothing if it breaks a promise not to wrap.
std::optional<int> valueOf(const Value* value, std::span<const int> parameters) {
  if (value->isConstant()) return value->asInteger();
  if (value->isArgument()) return parameters[value->index()];
  const Op& op = *value->op();
  std::optional<int> a = valueOf(op.operand(0), parameters), b = valueOf(op.operand(1), parameters);
  if (!a || !b) return std::nullopt;
  int exact = op.is(Add) ? *a + *b : op.is(Sub) ? *a - *b : *a * *b, wrapped = ((exact + 128) & 255) - 128;
  return exact == wrapped || !op.hasFlag(flag::NoSignedWrap) ? std::optional(wrapped) : std::nullopt;
}

Value* storedBy(const Function& kernel) { return collect(kernel.body(), Store)[0]->operand(1); }

constexpr std::array kEdges = {-128, -127, -64, -3, -1, 0, 1, 2, 63, 100, 126, 127};

/// (a op b) op (c op d), where either side may be a leaf.
std::unique_ptr<Function> drawSum(unsigned seed) {
  auto kernel = parse("kernel @k(%x: i8, %y: i8, %z: i8, %p: ptr<i8>) {\n}");
  std::mt19937 random(seed);
  Builder at = Builder::atEnd(kernel->body());
  unsigned promises = random() % 3;
  std::function<Value*(unsigned)> draw = [&](unsigned depth) {
    if (depth == 0)
      return random() % 3 ? kernel->parameter(random() % 3) : at.integer(Type::I8, kEdges[random() % kEdges.size()]);
    Values operands = {draw(random() % depth), draw(random() % depth)};
    Opcode opcode = std::array{Add, Add, Sub, Sub, Mul}[random() % 5];
    return at.emit(opcode, operands, promises + random() % 2 > 1 ? flag::NoSignedWrap : 0);
  };
  at.store(kernel->parameter(3), draw(2 + seed % 2));
  return kernel;
}

TEST(Sums, KeepTheirValuesAndMakeNoFalsePromise) {
  unsigned changed = 0;
  for (unsigned seed = 0; seed < 8000; ++seed) {
    auto before = drawSum(seed), after = drawSum(seed);
    simplify(*after);
    verify(*after);
    if (anonymous(*before) == anonymous(*after)) continue;
    ++changed;
    const Value *original = storedBy(*before), *simplified = storedBy(*after);
    for (int x : kEdges)
      for (int y : kEdges)
        for (int z : {-128, -1, 5, 127})
          if (std::array arguments = {x, y, z}; auto expected = valueOf(original, arguments)) {
            ASSERT_EQ(valueOf(simplified, arguments), expected) << print(*before) << print(*after) << x << ' ' << y;
          }
  }
  EXPECT_GT(changed, 2000);
}

void expectSimplified(const std::string& before, const std::string& after) {
  expectRewrite(simplify, "%p: ptr<i32> noalias, %i: i32, %j: i32", before, after);
}

void expectUnchanged(const std::string& body) { expectSimplified(body, body); }

TEST(Sums, SpellingsOfOneIndexBecomeOneValue) {
  expectSimplified(R"(%a1 = add %i, 1:i32 : i32
                      %a = add %a1, %j : i32
                      %b1 = add 1:i32, %j : i32
                      %b = add %i, %b1 : i32
                      %c1 = add %i, 3:i32 : i32
                      %c2 = add %j, %c1 : i32
                      %c = sub %c2, 2:i32 : i32
                      print %a, %b, %c "%d %d %d")",
                   R"(%s = add %i, %j : i32
                      %a = add %s, 1:i32 : i32
                      print %a, %a, %a "%d %d %d")");
}

TEST(Sums, KeepAPromiseThatFollows) {
  expectSimplified(R"(%a = add %i, 3:i32 nsw : i32
                      %b = sub %a, 1:i32 nsw : i32
                      store %p, %b)",
                   R"(%b = add %i, 2:i32 nsw : i32
                      store %p, %b)");
}

TEST(Sums, StayWhereAPromiseWouldBeLost) {
  expectUnchanged(R"(%a = add %i, 1:i32 nsw : i32
                     %b = add %a, %j nsw : i32
                     store %p, %b)");
}

TEST(Sums, KeepAGuardedTerm) {
  expectUnchanged(R"(%a = add %i, 1:i32 : i32
                     %c = ult %a, %j : bool
                     if %c {
                       %b = add %a, %j : i32
                       store %p, %b
                     })");
}

TEST(Sums, GatherTheConstantsOfAnAddress) {
  expectSimplified(R"(%a = ptr_add %p, 2:i32 scale=12 : ptr
                      %b = ptr_add %a, -1:i32 scale=4 : ptr
                      store %b, %i)",
                   R"(%b = ptr_add %p, 5:i32 scale=4 : ptr
                      store %b, %i)");
}

}  // namespace
}  // namespace unweave::rewrite
