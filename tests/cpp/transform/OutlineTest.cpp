#include <gmock/gmock.h>

#include "ir/Text.h"
#include "ir/Verifier.h"
#include "transform/finish/Outline.h"

namespace unweave::transform {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::unique_ptr<ir::Function> outlined(const std::string& parameters, const std::string& host, const std::string& body,
                                       const std::vector<unsigned>& firstPointsInto = {}) {
  auto function = ir::parse("func @f(" + parameters + ") {\n" + host +
                            "\nlaunch 1:i64, 1:i64, 1:i64, 32:i64, 1:i64, 1:i64, 0:i64 {\n" + body + "\n}\n}");
  function->buffer(0).pointsInto = firstPointsInto;
  const ir::Op& launch = *ir::collect(function->body(), ir::Opcode::Launch)[0];
  std::unique_ptr<ir::Function> kernel = outline(launch, analysis::PointsTo(*function)).function;
  ir::verify(*kernel);
  return kernel;
}

std::vector<bool> noAliasOf(const ir::Function& kernel) {
  std::vector<bool> flags(kernel.numParameters());
  for (size_t i = 0; i < flags.size(); ++i) flags[i] = kernel.buffer(i).noAlias;
  return flags;
}

const std::string Copy = "%v = load %x : f32\nstore %y, %v";

TEST(Outline, ParametersAreTheFreeValues) {
  auto kernel = outlined("%unused: i32, %y: ptr<f32> noalias, %x: ptr<f32> noalias", "", Copy);
  EXPECT_THAT(ir::print(*kernel), HasSubstr("kernel @f(%x: ptr<f32> noalias, %y: ptr<f32> noalias)"));
}

TEST(Outline, ParametersThatMayAliasStillMay) {
  EXPECT_THAT(noAliasOf(*outlined("%x: ptr<f32>, %y: ptr<f32>", "", Copy)), ElementsAre(false, false));
}

TEST(Outline, PointersIntoOneObjectAliasOnlyIfItIsWritten) {
  std::string parameters = "%x: ptr<f32> noalias, %out: ptr<f32> noalias",
              host = "%y = ptr_add %x, 1:i32 scale=4 : ptr";
  EXPECT_THAT(noAliasOf(*outlined(parameters, host, Copy)), ElementsAre(false, false));
  std::string reads = "%a = load %x : f32\n%b = load %y : f32\n%c = fadd %a, %b : f32\nstore %out, %c";
  EXPECT_THAT(noAliasOf(*outlined(parameters, host, reads)), ElementsAre(true, true, true));
}

TEST(Outline, AnAllocationAliasesNoParameter) {
  EXPECT_THAT(noAliasOf(*outlined("%x: ptr<f32>", "%y = alloc 4:i64 : ptr", Copy)), ElementsAre(true, true));
}

TEST(Outline, WhatIsReachedThroughMemoryBecomesAParameter) {
  auto kernel = outlined("%table: ptr<ptr> noalias, %unused: i32, %data: ptr<f32> noalias", "",
                         "%p = load %table : ptr\nstore %p, 1.0:f32", {2});
  ASSERT_EQ(kernel->numParameters(), 2);
  EXPECT_EQ(kernel->parameter(1)->name, "data");
  EXPECT_THAT(kernel->buffer(0).pointsInto, ElementsAre(1));
}

TEST(Outline, SpecializingBindsTheBlockAndTheFlags) {
  auto kernel = ir::parse(R"(kernel @k(%flag: bool) {
    %x = thread_idx axis=0 : i32
    %y = thread_idx axis=1 : i32
    %width = block_dim axis=0 : i32
    %blocks = grid_dim axis=0 : i32
    %pick = select %flag, %width, %y : i32
    %sum = add %x, %blocks : i32
  })");
  specializeKernel(*kernel, {.block = {48, 1, 1}, .flags = {{0, true}}});
  ir::verify(*kernel);
  const ir::Op& select = *ir::collect(kernel->body(), ir::Opcode::Select)[0];
  EXPECT_TRUE(select.operand(0)->is(1) && select.operand(1)->is(48) && select.operand(2)->is(0));
  EXPECT_THAT(ir::print(*kernel), HasSubstr("add %x, %blocks"));
  EXPECT_THAT(ir::print(*kernel), Not(HasSubstr("block_dim")));
}

}  // namespace
}  // namespace unweave::transform
