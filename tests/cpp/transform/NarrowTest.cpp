#include "transform/finish/Narrow.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "ir/Evaluate.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::transform {
namespace {

using namespace ir;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr int64_t kTwoTo31 = int64_t{1} << 31;

struct Sizes {
  int64_t blocks = 100, n = 1000, m = 10;
};

/// A launch of 256 threads a block, after narrowing. `body` sees the thread's place %i and the grid's size %all.
class Narrowed {
 public:
  explicit Narrowed(const std::string& body)
      : host_(parse(fmt::format(R"(func @f(%blocks: i64, %n: i64, %m: i64, %x: ptr<i64>) {{
    launch %blocks, 1:i64, 1:i64, 256:i64, 1:i64, 1:i64, 0:i64 {{
      %t32 = thread_idx : i32
      %b32 = block_idx : i32
      %size32 = block_dim : i32
      %grid32 = grid_dim : i32
      %t = zext %t32 : i64
      %b = zext %b32 : i64
      %size = zext %size32 : i64
      %grid = zext %grid32 : i64
      %first = mul %b, %size : i64
      %i = add %first, %t : i64
      %all = mul %grid, %size : i64
      {}
    }}
  }})",
                                body))) {
    rewrite::simplify(*host_);
    narrowIndices(*host_);
    verify(*host_);
    rewrite::simplify(*host_);
  }

  std::vector<Op*> launches() const { return collect(host_->body(), Opcode::Launch); }
  const Region& kernel() const { return launches().front()->region(); }
  bool selectsNarrow(Sizes sizes) const { return valueOf(launches().front()->parentOp()->operand(0), sizes); }
  size_t hostOperations() const { return host_->body().ops().size(); }

  /// What the narrow kernel still computes from 64-bit operands, casts and stores aside.
  std::vector<std::string_view> wide() const {
    std::vector<std::string_view> mnemonics;
    walk(kernel(), [&](const Op& op) {
      if (op.info().shape == Shape::Cast || op.is(Opcode::Store) || op.is(Opcode::Yield)) return;
      if (std::ranges::count(op.operands(), Type::I64, &Value::type)) mnemonics.push_back(op.info().mnemonic);
    });
    return mnemonics;
  }

 private:
  static Bits valueOf(const Value* value, Sizes sizes) {
    if (value->isLiteral()) return value->bits();
    if (value->isArgument()) return std::array{sizes.blocks, sizes.n, sizes.m}.at(value->index());
    std::vector<Bits> operands;
    for (const Value* operand : value->op()->operands()) operands.push_back(valueOf(operand, sizes));
    return evaluate(*value->op(), operands);
  }

  std::unique_ptr<Function> host_;
};

std::string storeAt(const std::string& index) {
  return fmt::format("\n%at.{0} = ptr_add %x, %{0} scale=8 : ptr\nstore %at.{0}, 0:i64\n", index);
}

std::string gridStrideLoop(const std::string& body) {
  return R"(%go = ult %i, %n : bool
    %end, %trips = loop %go, %i, 0:i64 : i64, i64 (%k, %count) {
      )" +
         body + R"(
      %count1 = add %count, 1:i64 : i64
      %k1 = add %k, %all : i64
      %again = ult %k1, %n : bool
      yield %again, %k1, %count1
    }
    )";
}

TEST(Narrow, LeavesAKernelWithNothingToNarrowSingle) {
  EXPECT_EQ(Narrowed(storeAt("t")).launches().size(), 1U);
  Narrowed loaded("%j = load %x : i64" + storeAt("j"));
  EXPECT_EQ(loaded.launches().size(), 1U);
  EXPECT_EQ(indexBits(loaded.kernel()), 64U);
}

TEST(Narrow, NeedsNoTestForWhatAlwaysFits) {
  Narrowed narrowed("%j = mul %t, 3:i64 : i64" + storeAt("j"));
  EXPECT_EQ(narrowed.launches().size(), 1U);
  EXPECT_THAT(narrowed.wide(), IsEmpty());
}

TEST(Narrow, TestsTheGridAndTheLimitExactly) {
  Narrowed narrowed("%in = slt %i, %n : bool\nif %in {" + storeAt("i") + "}");
  EXPECT_THAT(narrowed.wide(), IsEmpty());
  EXPECT_EQ(indexBits(narrowed.kernel()), 32U);
  EXPECT_EQ(indexBits(narrowed.launches().back()->region()), 64U);
  EXPECT_TRUE(narrowed.selectsNarrow({.blocks = kTwoTo31 / 256, .n = kTwoTo31 - 1}));
  EXPECT_FALSE(narrowed.selectsNarrow({.blocks = kTwoTo31 / 256 + 1}));
  EXPECT_FALSE(narrowed.selectsNarrow({.n = kTwoTo31}));
  EXPECT_FALSE(narrowed.selectsNarrow({.n = INT64_MIN}));
  EXPECT_LE(narrowed.hostOperations(), 16U);
}

TEST(Narrow, LeavesRoomForTheLastStepOfALoop) {
  Narrowed narrowed(gridStrideLoop("%column = urem %k, %m : i64" + storeAt("k") + storeAt("column")));
  EXPECT_THAT(narrowed.wide(), IsEmpty());
  EXPECT_TRUE(narrowed.selectsNarrow({.blocks = 100, .n = kTwoTo31 - 25600}));
  EXPECT_FALSE(narrowed.selectsNarrow({.blocks = 100, .n = kTwoTo31 - 25600 + 1}));
  EXPECT_TRUE(narrowed.selectsNarrow({.m = kTwoTo31 - 1}));
  EXPECT_FALSE(narrowed.selectsNarrow({.m = kTwoTo31}));
  EXPECT_FALSE(narrowed.selectsNarrow({.m = 0}));
}

TEST(Narrow, BoundsAQuotientByItsDivisor) {
  Narrowed narrowed("%row = sdiv %i, %m : i64\n%j = mul %row, %n : i64" + storeAt("j") + storeAt("i"));
  EXPECT_THAT(narrowed.wide(), IsEmpty());
  EXPECT_TRUE(narrowed.selectsNarrow({.blocks = 1 << 20, .n = 1 << 16, .m = 1 << 15}));
  EXPECT_FALSE(narrowed.selectsNarrow({.blocks = 1 << 20, .n = 1 << 16, .m = 1 << 12}));
}

TEST(Narrow, FollowsAReverseLoopAndItsTape) {
  Narrowed narrowed("%tape = tape : tape\n" + gridStrideLoop("push %tape, %k") + R"(
    %longest = in_step_max %trips : i64
    %any = slt 0:i64, %longest : bool
    %zero = loop %any, %longest : i64 (%left) {
      %iteration = add %left, -1:i64 : i64
      %ran = slt %iteration, %trips : bool
      if %ran {
        %popped = pop %tape : i64
        %distance = mul %iteration, %all : i64
        %j = add %i, %distance : i64
        %column = urem %j, %m : i64)" +
                    storeAt("j") + storeAt("column") + storeAt("popped") + R"(}
      %more = slt 0:i64, %iteration : bool
      yield %more, %iteration
    })");
  EXPECT_THAT(narrowed.wide(), IsEmpty());
  EXPECT_TRUE(narrowed.selectsNarrow({.blocks = 4096, .n = 2'000'000'000}));
  EXPECT_FALSE(narrowed.selectsNarrow({.n = kTwoTo31}));
}

TEST(Narrow, TakesBothSidesOfABranch) {
  Narrowed narrowed(R"(%low = slt %t32, 7:i32 : bool
    %j = if %low : i64 {
      store %x, 1:i64
      %far = add %i, %n : i64
      yield %far
    } else {
      yield %m
    })" + storeAt("j"));
  EXPECT_THAT(narrowed.wide(), IsEmpty());
  EXPECT_TRUE(narrowed.selectsNarrow({.blocks = 1, .n = kTwoTo31 - 7, .m = kTwoTo31 - 1}));
  EXPECT_FALSE(narrowed.selectsNarrow({.blocks = 1, .n = kTwoTo31 - 6}));
  EXPECT_FALSE(narrowed.selectsNarrow({.m = kTwoTo31}));
}

TEST(Narrow, KeepsAWideDividendOutOfTheTest) {
  Narrowed narrowed("%product = mul %i, %n : i64\n%j = srem %product, %m : i64" + storeAt("j") + storeAt("i"));
  EXPECT_THAT(narrowed.wide(), ElementsAre("mul", "srem"));
  EXPECT_TRUE(narrowed.selectsNarrow({.n = INT64_MAX}));
}

TEST(Narrow, KeepsAHashAndALoadedIndexOutOfTheTest) {
  Narrowed narrowed(R"(%seeded = add %i, %n : i64
    %hash = mul %seeded, 6364136223846793005:i64 : i64
    %keep = ult %hash, %m : bool
    if %keep {
      %row = load %x : i64
      %j = add %row, %i : i64)" +
                    storeAt("j") + storeAt("i") + "}");
  EXPECT_THAT(narrowed.wide(), ElementsAre("add", "mul", "ult", "add", "ptr_add"));
  EXPECT_TRUE(narrowed.selectsNarrow({.n = INT64_MIN, .m = -1}));
}

TEST(Narrow, DoesNotDivideAWrappedUnsignedNumberIn32Bits) {
  EXPECT_THAT(Narrowed("%before = add %i, -1:i64 : i64\n%j = urem %before, %m : i64" + storeAt("j")).wide(),
              testing::Contains("urem"));
}

}  // namespace
}  // namespace unweave::transform
