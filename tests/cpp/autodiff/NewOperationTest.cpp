// An operation that no pass knows by name is understood through its row in the table alone.
#include <gmock/gmock.h>

#include "analysis/memory/Effects.h"
#include "autodiff/Autodiff.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/simplify/DeadCode.h"
#include "rewrite/simplify/ReuseLoads.h"

namespace unweave::autodiff {
namespace {

using namespace ir;
using testing::HasSubstr;
using testing::ThrowsMessage;

// The written pointer comes second, unlike that of any operation in Ops.def.
const Opcode kTranspose =
    addToTable({"transpose", Shape::Fixed, trait::DeviceOnly, 1, {operand::Read, operand::Written}});
const Opcode kBlur = addToTable({"blur", Shape::Fixed, trait::None, 1, {Type::F32}, Type::F32});
const Opcode kWarpSum = addToTable({"sum_of_warp", Shape::Fixed, trait::Convergent, 1, {Type::F32}, Type::F32});

std::unique_ptr<Function> withKernel(const std::string& body) {
  auto function = parse(R"(func @f(%x: ptr<f32> noalias, %y: ptr<f32> noalias, %z: ptr<f32> noalias) {
                             launch 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 0:i64 {)" +
                        body + "\n}\n}");
  verify(*function);
  return function;
}

void expectRefusal(const std::string& body, const std::string& cause) {
  auto function = withKernel(body);
  Request request{.inputs = {0}, .outputs = {1}};
  EXPECT_THAT([&] { forwardMode(*function, request); }, ThrowsMessage<Error>(HasSubstr(cause)));
  EXPECT_THAT([&] { reverseMode(*function, request, [](Function&) {}); }, ThrowsMessage<Error>(HasSubstr(cause)));
}

TEST(NewOperation, IsVerified) { EXPECT_THROW(withKernel("transpose %x, 1:i32"), Error); }

TEST(NewOperation, ReadsOneBufferAndWritesTheOther) {
  std::vector<analysis::BufferEffects> effects = analysis::bufferEffects(*withKernel("transpose %x, %y"));
  EXPECT_TRUE(effects[0].isRead && !effects[0].isWritten);
  EXPECT_TRUE(!effects[1].isRead && effects[1].isWritten);
  EXPECT_TRUE(!effects[2].isRead && !effects[2].isWritten);
}

TEST(NewOperation, KeepsWhatItReadsAliveAndGoesIfNothingReadsWhatItWrites) {
  auto function = withKernel(R"(%tile = local 16:i64 : ptr
                                %unread = local 16:i64 : ptr
                                store %tile, 1.0:f32
                                transpose %tile, %y
                                transpose %x, %unread)");
  rewrite::removeDeadCode(*function);
  EXPECT_EQ(collect(function->body(), Opcode::Store).size(), 1u);
  ASSERT_EQ(collect(function->body(), kTranspose).size(), 1u);
  EXPECT_EQ(collect(function->body(), kTranspose)[0]->operand(1)->name, "y");
}

TEST(NewOperation, DisturbsOnlyLoadsOfWhatItWrites) {
  auto function = withKernel(R"(%x0 = load %x : f32
                                %y0 = load %y : f32
                                transpose %x, %y
                                %x1 = load %x : f32
                                %y1 = load %y : f32)");
  rewrite::reuseLoads(*function);
  std::vector<std::string> loaded;
  for (const Op* load : collect(function->body(), Opcode::Load)) loaded.push_back(load->result()->name);
  EXPECT_THAT(loaded, testing::ElementsAre("x0", "y0", "y1"));
}

TEST(NewOperation, IsRefusedWhereADerivativePassesThroughIt) {
  expectRefusal("transpose %x, %y", "no rule");
  expectRefusal("%v = load %x : f32\nstore %y, %v\ntranspose %z, %y", "no rule");
  expectRefusal("%v = load %x : f32\n%sum = sum_of_warp %v : f32\nstore %y, %sum", "no rule");
  expectRefusal("%v = load %x : f32\n%soft = blur %v : f32\nstore %y, %soft", "no derivative rule for 'blur'");
}

TEST(NewOperation, StaysWhereNoDerivativePassesThroughIt) {
  auto function = withKernel(R"(%tile = local 16:i64 : ptr
                                transpose %z, %tile
                                %w = load %tile : f32
                                %soft = blur %w : f32
                                %sum = sum_of_warp %soft : f32
                                %v = load %x : f32
                                %product = fmul %v, %sum : f32
                                store %y, %product)");
  ReverseMode mode = reverseMode(*function, {.inputs = {0}, .outputs = {1}}, [](Function&) {});
  for (Opcode opcode : {kTranspose, kBlur, kWarpSum}) EXPECT_EQ(collect(mode.backward->body(), opcode).size(), 1u);
}

}  // namespace
}  // namespace unweave::autodiff
