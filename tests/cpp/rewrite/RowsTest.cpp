// Ownership and coverage of the ways in which threads share out a row, against enumeration.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "ir/Verifier.h"
#include "rewrite/guards/Coverage.h"
#include "rewrite/simplify/Simplify.h"
#include "support/Enumeration.h"
#include "support/IndexKernel.h"

namespace unweave::rewrite {
namespace {

using namespace ir;
using test::Dice, test::Enumeration;

constexpr int kLanes = 8;

/// Each writes what the thread `%t` does with `%row`, which has `%n` elements. Now and then it is slightly wrong.
class Rows {
 public:
  explicit Rows(unsigned seed) : dice_(seed) {}

  std::string unrolled() {
    std::string text, closing;
    bool isGuarded = dice_.chance(0.8), isNested = dice_.chance(0.4);
    int64_t step = roughly(kLanes), count = 2 + dice_.below(3);
    for (int k = 0; k < count; ++k) {
      text += fmt::format("%i{0} = add %t, {1}:i32 : i32\n %c{0} = {2} %i{0}, {3} : bool\n", k, roughly(k * step),
                          slips() ? "sle" : "slt", slips() ? "%stride" : "%n");
      std::string access =
          fmt::format("%p{0} = ptr_add %row, %i{0} scale={1} : ptr\n store %p{0}, 0.0:f32\n", k, slips() ? 8 : 4);
      bool hasGuard = isGuarded != slips();
      text += hasGuard ? fmt::format("if %c{} {{\n{}", k, access) : access;
      (isNested ? closing : text) += hasGuard ? "}\n" : "";
    }
    return text + closing;
  }

  std::string bumped() {
    return fmt::format(R"(%go = slt %t, %n : bool
        %from = add %t, {}:i32 : i32
        %first = ptr_add %row, %from scale=4 : ptr
        %a, %b = loop %go, %t, %first : i32, ptr (%i, %p) {{
          store %p, 0.0:f32
          %j = add %i, {}:i32 : i32
          %q = ptr_add %p, {}:i32 scale=4 : ptr
          %on = slt %j, %n : bool
          yield %on, %j, %q
        }})",
                       roughly(0), roughly(kLanes), slips() ? 2 * kLanes : roughly(kLanes));
  }

  std::string pointer() {
    return fmt::format(R"(%first = ptr_add %row, %t scale=4 : ptr
        %end = ptr_add %row, %n scale=4 : ptr
        %go = {0} %first, %end : bool
        %a = loop %go, %first : ptr (%p) {{
          store %p, 0.0:f32
          %q = ptr_add %p, {1}:i32 scale=4 : ptr
          %on = {0} %q, %end : bool
          yield %on, %q
        }})",
                       slips() ? "ule" : "ult", roughly(kLanes));
  }

  std::string tiles() {
    return fmt::format(R"(%go = slt 0:i32, %n : bool
        %a = loop %go, {}:i32 : i32 (%first) {{
          %i = add %first, %t : i32
          %in = slt %i, {} : bool
          if %in {{
            %p = ptr_add %row, %i scale=4 : ptr
            store %p, 0.0:f32
          }}
          %next = add %first, {}:i32 : i32
          %on = slt %next, %n : bool
          yield %on, %next
        }})",
                       roughly(0), slips() ? "%stride" : "%n", roughly(kLanes));
  }

  std::string firstLane() {
    return fmt::format("%is = {} %t, {}:i32 : bool\n if %is {{\n store %row, 0.0:f32\n }}",
                       dice_.oneOf({"eq", "eq", "sle", "ne"}), roughly(0));
  }

  /// A row belongs to a block, or to a group of its lanes.
  std::unique_ptr<Function> launch(const std::string& body, bool byGroups) {
    std::string place = !byGroups ? "%t = add %thread, 0:i32 : i32\n %r = add %block, 0:i32 : i32"
                                  : fmt::format(R"(%t = and %thread, {}:i32 : i32
                                                   %group = lshr %thread, 3:i32 : i32
                                                   %before = mul %block, 2:i32 : i32
                                                   %r = add %before, %group : i32)",
                                                slips() ? 3 : kLanes - 1);
    return parse(fmt::format(R"(func @f(%x: ptr<f32> noalias, %threads: i64, %n: i32, %stride: i32) {{
        launch 2:i64, 1:i64, 1:i64, %threads, 1:i64, 1:i64, 0:i64 {{
          %thread = thread_idx : i32
          %block = block_idx : i32
          {}
          %start = mul %r, %stride : i32
          %row = ptr_add %x, %start scale=4 : ptr
          {}
        }}
      }})",
                             place, body));
  }

  std::vector<int64_t> arguments(bool byGroups) {
    int64_t n = dice_.oneOf({-1, 0, 1, 5, 8, 9, 15, 16, 16, 20, 24, 31, 32, 40});
    return {0, roughly(byGroups ? 2 * kLanes : kLanes), n, roughly(n)};
  }

 private:
  bool slips() { return dice_.chance(0.06); }
  int64_t roughly(int64_t number) { return slips() ? number + dice_.oneOf({-1, 1, 4}) : number; }

  Dice dice_;
};

/// Of the launches, at least these shares must be found to have owners, and to leave no gap.
void expectSound(std::string (Rows::*body)(), double leastOwned, double leastCovered) {
  unsigned launches = 0, owned = 0, covered = 0;
  for (unsigned seed = 0; seed < test::seedCount(200); ++seed) {
    Rows rows(seed);
    bool byGroups = seed % 2 != 0;
    std::unique_ptr<Function> host = rows.launch((rows.*body)(), byGroups);
    simplify(*host);
    Op& launch = *collect(host->body(), Opcode::Launch).front();
    std::vector<Op*> stores = collect(launch.region(), Opcode::Store);
    if (stores.empty()) continue;
    Ownership ownership = emitOwnershipTests(launch, stores);
    std::optional<Span> span = emitCoveredSpan(launch, host->parameter(0), stores);
    verify(*host);
    for (unsigned draw = 0; draw < 8; ++draw) {
      std::vector<int64_t> arguments = rows.arguments(byGroups);
      SCOPED_TRACE(fmt::format("seed {}, arguments {}", seed, fmt::join(arguments, ", ")));
      Enumeration run(*host, arguments);
      if (!run.run()) continue;
      std::map<int64_t, std::vector<int64_t>> threadsAt;
      for (const Enumeration::Access& access : run.accesses) threadsAt[access.begin].push_back(access.thread);
      bool isExclusive = run.hostValue(ownership.isExclusive), isOnce = run.hostValue(ownership.isTouchedOnce);
      for (const auto& [address, threads] : threadsAt) {
        ASSERT_TRUE(!isExclusive || threads.front() == threads.back()) << print(*host);
        ASSERT_TRUE(!isOnce || threads.size() == 1) << print(*host);
      }
      bool isCovered = span && run.hostValue(span->isValid);
      auto valueOf = [&](const Value* end) { return isCovered ? static_cast<int64_t>(run.hostValue(end)) : 0; };
      for (int64_t at = span ? valueOf(span->begin) : 0; span && at < valueOf(span->end); at += 4)
        ASSERT_TRUE(threadsAt.contains(at)) << print(*host);
      ++launches, owned += isOnce, covered += isCovered;
    }
  }
  EXPECT_GE(owned, leastOwned * launches);
  EXPECT_GE(covered, leastCovered * launches);
}

TEST(Enumerated, UnrolledRows) { expectSound(&Rows::unrolled, 0.25, 0.08); }
TEST(Enumerated, RowsWithABumpedPointer) { expectSound(&Rows::bumped, 0.4, 0.3); }
TEST(Enumerated, RowsThatEndOnAPointer) { expectSound(&Rows::pointer, 0.4, 0.3); }
TEST(Enumerated, RowsInTiles) { expectSound(&Rows::tiles, 0.4, 0.3); }
TEST(Enumerated, RowsOfTheFirstLane) { expectSound(&Rows::firstLane, 0.4, 0); }

}  // namespace
}  // namespace unweave::rewrite
