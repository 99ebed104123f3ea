#include <fmt/core.h>
#include <gmock/gmock.h>

#include "ir/Evaluate.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "transform/finish/MergeShared.h"

namespace unweave::transform {
namespace {

using namespace ir;
using testing::ElementsAre;

int64_t valueOf(const Value* value, int64_t parameter) {
  if (value->isLiteral()) return value->asInteger();
  if (value->isArgument()) return parameter;
  std::vector<Bits> operands;
  for (const Value* operand : value->op()->operands())
    operands.push_back(truncated(valueOf(operand, parameter), operand->type()));
  return asSigned(evaluate(*value->op(), operands), value->type());
}

/// The offset of each array, then the total, when the launch asks for `dynamicBytes`.
std::vector<int64_t> layoutOf(std::string_view kernel, int64_t dynamicBytes = 0) {
  auto function = parse(fmt::format(R"(func @f(%bytes: i64, %uniform: bool, %table: ptr<ptr>) {{
    launch 1:i64, 1:i64, 1:i64, 40:i64, 1:i64, 1:i64, %bytes {{
      %t = thread_idx axis=0 : i32
      %varying = slt %t, 7:i32 : bool
      {}
    }}
  }})",
                                    kernel));
  Op& launch = function->body().front();
  mergeSharedMemory(launch.function());
  verify(*function);
  std::vector<int64_t> layout;
  for (const Op* array : collect(launch.region(), Opcode::Shared))
    layout.push_back(valueOf(array->operand(1), dynamicBytes));
  layout.push_back(valueOf(launch.operand(launch_operand::SharedBytes), dynamicBytes));
  return layout;
}

/// In the sketch, a and b are accesses, | is a barrier, and u( ), v( ) and l( ) are a uniform branch, a varying one and
/// a loop, whose condition is ?. * is an access through an unknown pointer, and & takes the address of a.
bool overlap(std::string_view sketch) {
  const std::map<char, std::string_view> pieces = {{'a', "store %a, %t"},
                                                   {'b', "store %b, %t"},
                                                   {'|', "barrier"},
                                                   {'u', "if %uniform {"},
                                                   {'v', "if %varying {"},
                                                   {'l', "loop true {"},
                                                   {')', "}"},
                                                   {'?', "yield %uniform"},
                                                   {'*', "%p = load %table : ptr\nstore %p, %t"},
                                                   {'&', "%address = ptr_to_int %a : i64"}};
  std::string kernel = "%a = shared 64:i64 : ptr\n%b = shared 32:i64 : ptr\n";
  for (char piece : sketch)
    if (pieces.contains(piece)) kernel += std::string(pieces.at(piece)) + "\n";
  return layoutOf(kernel).back() == 64;
}

TEST(MergeShared, OverlapsArraysThatABarrierSeparates) {
  for (std::string_view sketch : {"a|b", "b|a", "a|a|b|b", "v(a)|v(b)", "u(a|)b", "a u(|b)", "l(a|?)b", "l(a?)|l(b?)"})
    EXPECT_TRUE(overlap(sketch)) << sketch;
}

TEST(MergeShared, KeepsApartArraysWithNoBarrierBetween) {
  for (std::string_view sketch : {"ab", "|a b|", "a|a b|b", "a u(|)b", "a l(|?)b", "v(a|b)", "l(|a?)b", "a u(a|)b"})
    EXPECT_FALSE(overlap(sketch)) << sketch;
}

TEST(MergeShared, KeepsApartArraysThatLiveAroundTheOther) {
  for (std::string_view sketch : {"a|b|a", "l(a|b?)", "l(a|b|?)", "a|l(l(a?)|b|?)", "a|b|*", "&a|b"})
    EXPECT_FALSE(overlap(sketch)) << sketch;
}

TEST(MergeShared, FillsTheGapThatADeadArrayLeaves) {
  EXPECT_THAT(layoutOf(R"(%a = shared 100:i64 : ptr
    %always = shared 80:i64 : ptr
    %b = shared 40:i64 : ptr
    %c = shared 60:i64 : ptr
    store %always, %t
    store %a, %t
    barrier
    store %b, %t
    store %c, %t
    store %always, %t)"),
              ElementsAre(0, 100, 60, 0, 180));
}

TEST(MergeShared, KeepsAlignmentAndDropsUnusedArrays) {
  EXPECT_THAT(layoutOf(R"(%a = shared 33:i64 : ptr
    %unused = shared 1000:i64 : ptr
    %b = shared 17:i64 align=8 : ptr
    %c = shared 16:i64 align=4 : ptr
    store %a, 0:i8
    store %b, 0:i8
    store %c, %t align=16)",
                       500),
              ElementsAre(0, 40, 64, 80));
}

TEST(MergeShared, TheHostAddsUpDynamicSizes) {
  constexpr std::string_view kKernel = R"(%values = shared %bytes : ptr
    %fixed = shared 4:i64 : ptr
    %shadow = shared %bytes : ptr
    %threads = block_dim axis=0 : i32
    %wide = zext %threads : i64
    %scratch = shared %wide : ptr
    store %values, %t
    store %fixed, %t
    store %shadow, %t
    store %scratch, %t)";
  EXPECT_THAT(layoutOf(kKernel, 20), ElementsAre(16, 0, 48, 80, 120));
  EXPECT_LT(layoutOf(kKernel, -4).back(), 0);
}

}  // namespace
}  // namespace unweave::transform
