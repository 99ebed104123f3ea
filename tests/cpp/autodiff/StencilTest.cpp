#include "autodiff/stencil/ScatterToGather.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::autodiff {
namespace {

using namespace ir;

/// A launch over a row of n cells. `body` sees a cell's addresses, and the gradients of its clamped neighbours.
class Gathered {
 public:
  explicit Gathered(const std::string& body)
      : host_(parse(fmt::format(R"(func @f(%blocks: i64, %n: i32, %u: ptr<f32> noalias, %at: ptr<i32> noalias,
                                           %d_u: ptr<f32> noalias, %d_out: ptr<f32> noalias) {{
    launch %blocks, 1:i64, 1:i64, 32:i64, 1:i64, 1:i64, 0:i64 {{
      %t = thread_idx : i32
      %b = block_idx : i32
      %size = block_dim : i32
      %first = mul %b, %size : i32
      %x = add %first, %t : i32
      %inside = slt %x, %n : bool
      if %inside {{
        %before = sub %x, 1:i32 nsw : i32
        %left = smax %before, 0:i32 : i32
        %after = add %x, 1:i32 nsw : i32
        %last = sub %n, 1:i32 nsw : i32
        %right = smin %after, %last : i32
        %to_left = ptr_add %d_u, %left scale=4 : ptr
        %to_right = ptr_add %d_u, %right scale=4 : ptr
        %from = ptr_add %d_out, %x scale=4 : ptr
        {}
      }}
    }}
  }})",
                                body))) {
    rewrite::simplify(*host_);
    before_ = print(*host_);
    scatterToGather(*host_);
    verify(*host_);
  }

  bool isUnchanged() const { return print(*host_) == before_; }
  std::vector<Op*> launches() const { return collect(host_->body(), Opcode::Launch); }
  /// Of the gathering kernel or of the one for the border, in the threads that are far from it.
  size_t count(size_t launch, Opcode opcode) const {
    return collect(collect(launches().at(launch)->region(), Opcode::If).front()->region(0), opcode).size();
  }

 private:
  std::unique_ptr<Function> host_;
  std::string before_;
};

const std::string kScatter = R"(
  %l = atomic_add %to_left, %d, false gradient : f32
  %r = atomic_add %to_right, %d, false gradient : f32
)";
const std::string kTake = "%d = atomic_exchange %from, 0.0:f32, true : f32";

TEST(Gather, MergesTheAdditionsAndClearsAfterwards) {
  Gathered gathered(kTake + kScatter);
  ASSERT_EQ(gathered.launches().size(), 3U);
  std::vector<Op*> sums = collect(gathered.launches()[0]->region(), [](const Op& op) { return op.isAtomic(); });
  ASSERT_EQ(sums.size(), 2U);
  for (const Op* sum : sums) EXPECT_TRUE(sum->operand(2)->is(1) && sum->hasFlag(flag::Gathered));
  EXPECT_EQ(gathered.count(0, Opcode::Load), 2U);
  EXPECT_EQ(gathered.count(1, Opcode::AtomicExchange), 1U);
  EXPECT_EQ(gathered.count(1, Opcode::AtomicAdd), 0U);
}

TEST(Gather, NeighboursShareLoadsAndSquaredDifferences) {
  Gathered gathered(R"(
    %pc = ptr_add %u, %x scale=4 : ptr
    %pl = ptr_add %u, %left scale=4 : ptr
    %pr = ptr_add %u, %right scale=4 : ptr
    %uc = load %pc : f32
    %ul = load %pl : f32
    %ur = load %pr : f32
    %dl = fsub %ul, %uc : f32
    %dr = fsub %ur, %uc : f32
    %sl = fma %dl, %dl, 1.0:f32 : f32
    %sr = fma %dr, %dr, 1.0:f32 : f32
    %ql = fdiv 1.0:f32, %sl : f32
    %qr = fdiv 1.0:f32, %sr : f32
    %both = fadd %ql, %qr : f32
    %to_self = ptr_add %d_u, %x scale=4 : ptr
    %l = atomic_add %to_left, %ql, false gradient : f32
    %r = atomic_add %to_right, %qr, false gradient : f32
    %c = atomic_add %to_self, %both, false gradient : f32)");
  EXPECT_EQ(gathered.count(0, Opcode::Load), 3U);
  EXPECT_EQ(gathered.count(0, Opcode::FDiv), 2U);
  EXPECT_EQ(gathered.count(0, Opcode::AtomicAdd), 1U);
}

TEST(Gather, LeavesWhatAnotherThreadCannotRepeat) {
  EXPECT_TRUE(Gathered("%d = atomic_exchange %from, 0.0:f32, false : f32" + kScatter).isUnchanged());
  EXPECT_TRUE(Gathered("%own = atomic_add %from, 1.0:f32, true : f32\n" + kTake + kScatter).isUnchanged());
  EXPECT_TRUE(Gathered(kTake + "\nbarrier" + kScatter).isUnchanged());
}

TEST(Gather, LeavesAGradientThatIsReadOrStored) {
  EXPECT_TRUE(Gathered(kTake + kScatter + "%seen = load %to_left : f32\nstore %from, %seen").isUnchanged());
  EXPECT_TRUE(Gathered(kTake + "\nstore %to_left, %d" + kScatter).isUnchanged());
}

TEST(Gather, LeavesAnAddressThatComesFromMemory) {
  EXPECT_TRUE(Gathered(kTake + kScatter + R"(
    %pa = ptr_add %at, %x scale=4 : ptr
    %index = load %pa : i32
    %to_any = ptr_add %d_u, %index scale=4 : ptr
    %a = atomic_add %to_any, %d, false gradient : f32)")
                  .isUnchanged());
}

}  // namespace
}  // namespace unweave::autodiff
