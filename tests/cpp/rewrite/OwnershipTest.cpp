#include "rewrite/guards/Ownership.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "ir/Evaluate.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/guards/Coverage.h"

namespace unweave::rewrite {
namespace {

using namespace analysis;
using namespace ir;

enum Verdict { Shared, Exclusive, Once };

struct Shape {
  int blocks = 4, threads = 32, rows = 1;
};

Bits valueOf(const Value* value, int n, int elements = 0) {
  if (value->isLiteral()) return value->bits();
  if (value->isArgument()) return truncated(n, value->type());
  if (value->definedBy(Opcode::Extent)) return elements * sizeof(float);
  std::vector<Bits> operands;
  for (const Value* operand : value->op()->operands()) operands.push_back(valueOf(operand, n, elements));
  return evaluate(*value->op(), operands);
}

/// `body` sees the global thread index %i and the parameter %n.
std::unique_ptr<Function> launchOf(const std::string& body, Shape shape) {
  constexpr std::string_view kText = R"(func @f(%x: ptr<f32>, %n: i32) {{
    launch {}:i64, {}:i64, 1:i64, {}:i64, 1:i64, 1:i64, 0:i64 {{
      %t = thread_idx : i32
      %b = block_idx : i32
      %size = block_dim : i32
      %first = mul %b, %size : i32
      %i = add %first, %t : i32
      {}
    }}
  }})";
  return parse(fmt::format(kText, shape.blocks, shape.rows, shape.threads, body));
}

Verdict verdict(const std::string& body, int n, Shape shape = {}) {
  auto function = launchOf(body, shape);
  Ownership ownership = emitOwnershipTests(function->body().front(), function->parameter(0), PointsTo(*function));
  verify(*function);
  return valueOf(ownership.isTouchedOnce, n) ? Once : valueOf(ownership.isExclusive, n) ? Exclusive : Shared;
}

bool covers(const std::string& body, int n, int elements, Shape shape = {}) {
  auto function = launchOf(body, shape);
  Value* test =
      emitCoverageTest(function->body().front(), function->parameter(0), collect(function->body(), Opcode::Store));
  verify(*function);
  return valueOf(test, n, elements);
}

std::string storeAt(const std::string& index) {
  return fmt::format("\n%at.{0} = ptr_add %x, %{0} scale=4 : ptr\nstore %at.{0}, 0.0:f32\n", index);
}

TEST(Ownership, OneElementForEachThread) {
  EXPECT_EQ(verdict(storeAt("i"), 0), Once);
  EXPECT_EQ(verdict(storeAt("i") + "%v = load %at.i : f32", 0), Exclusive);
  EXPECT_EQ(verdict(storeAt("i"), 0, {.rows = 2}), Shared);
  EXPECT_EQ(verdict(storeAt("t"), 0), Shared);
  EXPECT_EQ(verdict(storeAt("t"), 0, {.blocks = 1}), Once);
  EXPECT_EQ(verdict(storeAt("i"), 0, {.blocks = 1 << 28}), Shared) << "the index wraps";
}

TEST(Ownership, NeighboursAndFields) {
  EXPECT_EQ(verdict("%j = add %i, 1:i32 : i32" + storeAt("i") + storeAt("j"), 0), Shared);
  std::string pair = "%j = mul %i, %n : i32\n%k = add %j, 2:i32 : i32" + storeAt("j") + storeAt("k");
  EXPECT_EQ(verdict(pair, 3), Once);
  EXPECT_EQ(verdict(pair, 2), Shared);
  EXPECT_EQ(verdict(pair, 0), Shared);
  std::string planes = "%j = add %i, %n : i32" + storeAt("i") + storeAt("j");
  EXPECT_EQ(verdict(planes, 128), Once);
  EXPECT_EQ(verdict(planes, 127), Shared);
}

TEST(Ownership, AGuardKeepsRowsApart) {
  auto column = [](const std::string& guard) {
    return "%in = slt %i, " + guard + R"( : bool
      if %in {
        %end = loop true, 0:i32 : i32 (%row) {
          %start = mul %row, %n : i32
          %j = add %start, %i : i32)" +
           storeAt("j") + R"(
          %next = add %row, 1:i32 nsw : i32
          %go = slt %next, 9:i32 : bool
          yield %go, %next
        }
      })";
  };
  EXPECT_EQ(verdict(column("%n"), 100), Once);
  EXPECT_EQ(verdict(column("101:i32"), 100), Shared);
}

TEST(Ownership, AStridedLoop) {
  auto strided = [](const std::string& step) {
    return R"(%go = slt %i, 1000:i32 : bool
      %end = loop %go, %i : i32 (%j) {)" +
           storeAt("j") + "%next = add %j, " + step + R"( : i32
        %again = slt %next, 1000:i32 : bool
        yield %again, %next
      })";
  };
  EXPECT_EQ(verdict(strided("%n"), 128), Once);
  EXPECT_EQ(verdict(strided("%n"), 96), Shared);
}

TEST(Ownership, QuotientAndRemainder) {
  std::string split = "%q = sdiv %i, 8:i32 : i32\n%r = srem %i, 8:i32 : i32\n%start = mul %q, %n : i32\n";
  EXPECT_EQ(verdict(split + "%j = add %start, %r : i32" + storeAt("j"), 8), Once);
  EXPECT_EQ(verdict(split + "%j = add %start, %r : i32" + storeAt("j"), 7), Shared);
  EXPECT_EQ(verdict(split + storeAt("start"), 8), Shared);
}

TEST(Ownership, OneThreadOfEachBlock) {
  EXPECT_EQ(verdict("%c = eq %t, 0:i32 : bool\nif %c {" + storeAt("b") + "}", 0), Once);
  EXPECT_EQ(verdict("%c = ult %t, 2:i32 : bool\nif %c {" + storeAt("b") + "}", 0), Shared);
}

TEST(Ownership, ANarrowIndexWraps) {
  std::string narrow = "%byte = trunc %i : i8\n%j = zext %byte : i32" + storeAt("j");
  EXPECT_EQ(verdict(narrow, 0, {.blocks = 16}), Shared);
}

TEST(Ownership, ACounterBeyondWhatADoubleHoldsStillHasManyValues) {
  std::string window = R"(%size64 = sext %n : i64
      %start = shl %size64, 40:i64 : i64
      %stop = add %start, 4:i64 : i64
      %wide = sext %i : i64
      %row = mul %wide, 2:i64 : i64
      %end = loop true, %start : i64 (%k) {
        %column = sub %k, %start : i64
        %j = add %row, %column : i64)" +
                       storeAt("j") + R"(
        %next = add %k, 1:i64 nsw : i64
        %go = slt %next, %stop : bool
        yield %go, %next
      })";
  EXPECT_EQ(verdict(window, 1 << 20), Shared);
  window.replace(window.find("4:i64"), 1, "2");
  EXPECT_EQ(verdict(window, 1), Once);
}

TEST(Span, IsInvalidIfTheAddressWraps) {
  auto function = launchOf(R"(%wide = sext %i : i64
      %size64 = sext %n : i64
      %row = mul %wide, %size64 : i64
      %j = mul %row, %size64 : i64)" +
                               storeAt("j"),
                           {});
  auto span = emitSpan(function->body().front(), function->parameter(0), collect(function->body(), Opcode::Store));
  EXPECT_TRUE(valueOf(span->isValid, 1 << 20));
  EXPECT_FALSE(valueOf(span->isValid, 1 << 30));
}

TEST(Coverage, AGuardedIndexMustReachTheEnd) {
  std::string guarded = "%in = slt %i, %n : bool\nif %in {" + storeAt("i") + "}";
  EXPECT_TRUE(covers(guarded, 100, 100));
  EXPECT_FALSE(covers(guarded, 100, 101));
  EXPECT_FALSE(covers(guarded, 200, 200)) << "too few threads";
  EXPECT_FALSE(covers(guarded, 0, 1));
  EXPECT_FALSE(covers(guarded, 100, 100, {.rows = 0}));
  EXPECT_FALSE(covers("%in = slt %t, %n : bool\nif %in {" + storeAt("i") + "}", 16, 112));
  EXPECT_FALSE(covers("%in = ne %i, %n : bool\nif %in {" + storeAt("i") + "}", 16, 128));
}

TEST(Coverage, BranchesMustAllStore) {
  std::string store = "{\nstore %at, 0.0:f32\n}";
  std::string choice = "%at = ptr_add %x, %i scale=4 : ptr\n%in = slt %t, %n : bool\n%lone = eq %i, 0:i32 : bool\n";
  EXPECT_TRUE(covers(choice + "if %in " + store + " else " + store, 16, 128));
  EXPECT_FALSE(covers(choice + "if %in " + store + " else {\nif %lone " + store + "\n}", 16, 128));
  EXPECT_FALSE(covers(choice + "%j = add %i, 1:i32 : i32\nif %in " + store + " else {" + storeAt("j") + "}", 16, 129));
}

TEST(Coverage, FieldsMustLeaveNoGap) {
  std::string pair = "%j = mul %i, %n : i32\n%k = add %j, 1:i32 : i32" + storeAt("j") + storeAt("k");
  EXPECT_TRUE(covers(pair, 2, 256));
  EXPECT_FALSE(covers(pair, 3, 383));
  EXPECT_FALSE(covers("%row = mul %t, %n : i32\n%j = add %row, %t : i32" + storeAt("j"), 32, 1024)) << "a diagonal";
}

TEST(Coverage, AQuotientNeedsItsRemainderAndAWholeLastRow) {
  std::string parts = "%row = sdiv %i, %n : i32\n%column = srem %i, %n : i32\n";
  std::string transposed = parts + "%start = mul %column, 4:i32 : i32\n%j = add %start, %row : i32" + storeAt("j");
  EXPECT_TRUE(covers(transposed, 32, 128));
  EXPECT_FALSE(covers(transposed, 33, 132));
  EXPECT_FALSE(covers("%in = sle 1:i32, %i : bool\nif %in {" + transposed + "}", 32, 128));
  EXPECT_FALSE(covers(parts + storeAt("row"), 32, 4)) << "each element many times";
}

TEST(Coverage, TheLaneOfAThreadIsThatOfItsGlobalIndexOnlyInBlocksOfWholeWarps) {
  std::string byWarp = R"(%warp = sdiv %i, 32:i32 : i32
                          %lane = and %t, 31:i32 : i32
                          %start = mul %warp, %n : i32
                          %j = add %lane, %start : i32)" +
                       storeAt("j");
  EXPECT_EQ(verdict(byWarp, 32, {.threads = 64}), Once);
  EXPECT_EQ(verdict(byWarp, 32, {.threads = 48}), Shared);
  EXPECT_TRUE(covers(byWarp, 32, 256, {.threads = 64}));
  EXPECT_FALSE(covers(byWarp, 32, 192, {.threads = 48}));
}

TEST(Coverage, AStridedLoopMustRunToItsLimit) {
  auto strided = [](const std::string& go) {
    return R"(%go = slt %i, 1000:i32 : bool
      %end = loop %go, %i : i32 (%j) {)" +
           storeAt("j") + R"(
        %next = add %j, %n : i32
        %again = slt %next, 1000:i32 : bool
        %early = and %again, %go : bool
        yield )" +
           go + ", %next\n}";
  };
  EXPECT_TRUE(covers(strided("%again"), 128, 1000));
  EXPECT_FALSE(covers(strided("%again"), 129, 1000));
  EXPECT_FALSE(covers(strided("%early"), 128, 1000));
}

}  // namespace
}  // namespace unweave::rewrite
