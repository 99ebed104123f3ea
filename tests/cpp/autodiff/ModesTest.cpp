// The form of derivatives. Their values are tested from source, against references, in tests/python.
#include <gmock/gmock.h>

#include "analysis/memory/Effects.h"
#include "autodiff/Autodiff.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::autodiff {
namespace {

using namespace ir;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

const Request kRequest = {.inputs = {0}, .outputs = {1}};

/// `body` sees the thread's own elements, %xi and %yi.
std::unique_ptr<Function> entry(const std::string& body) {
  auto function = parse(R"(func @f(%x: ptr<f32> noalias, %y: ptr<f32> noalias, %count: ptr<i32> noalias, %n: i32) {
    launch 1:i64, 1:i64, 1:i64, 32:i64, 1:i64, 1:i64, 0:i64 {
      %i = thread_idx : i32
      %xi = ptr_add %x, %i scale=4 : ptr
      %yi = ptr_add %y, %i scale=4 : ptr
      )" + body + "\n}\n}",
                        "k.cu");
  verify(*function);
  return function;
}

std::unique_ptr<Function> tidied(std::unique_ptr<Function> function) {
  verify(*function);
  rewrite::simplify(*function);
  verify(*function);
  return function;
}

std::unique_ptr<Function> backward(const std::string& body) {
  return tidied(reverseMode(*entry(body), kRequest).backward);
}

size_t count(const Function& function, Opcode opcode) { return collect(function.body(), opcode).size(); }

std::vector<std::string> taped(const Function& function) {
  std::vector<std::string> names;
  for (const Op* pop : collect(function.body(), Opcode::Pop))
    for (const Value* result : pop->results()) names.push_back(result->name);
  return names;
}

std::string loopOf(const std::string& update) {
  return R"(%total, %end = loop true, 1.0:f32, 0:i32 : f32, i32 (%state, %k) {
      %at = ptr_add %x, %k scale=4 : ptr
      %v = load %at : f32
      )" +
         update + R"(
      %k1 = add %k, 1:i32 nsw : i32
      %go = slt %k1, %n : bool
      yield %go, %next, %k1
    }
    store %yi, %total)";
}

TEST(Forward, MirrorsAccessesInTheShadows) {
  auto jvp = tidied(forwardMode(*entry("%v = load %xi : f32\n%e = exp %v : f32\nstore %yi, %e"), kRequest));
  EXPECT_THAT(print(*jvp),
              AllOf(HasSubstr("%d_v = load %d_xi"), HasSubstr("%d_e = zmul %d_v, %e"), HasSubstr("store %d_yi, %d_e")));
}

TEST(Reverse, AnElementwiseKernelNeedsNoCopyAndWritesOnlyItsGradient) {
  auto function = backward("%v = load %xi : f32\n%e = exp %v : f32\nstore %yi, %e");
  auto effects = analysis::bufferEffects(*function);
  EXPECT_FALSE(effects[1].isRead || effects[1].isWritten);
  EXPECT_FALSE(effects[5].isWritten) << "the cotangent";
  EXPECT_EQ(count(*function, Opcode::Copy), 0);
  EXPECT_TRUE(collect(function->body(), Opcode::AtomicAdd).at(0)->operand(2)->is(1));
}

TEST(Reverse, ASumNeedsNeitherTapeNorReplay) {
  auto function = backward(loopOf("%s = sin %v : f32\n%next = fadd %state, %s : f32"));
  EXPECT_THAT(taped(*function), IsEmpty());
  EXPECT_EQ(count(*function, Opcode::Loop), 1);
}

TEST(Reverse, AProductTapesItsStateAndNotItsIndex) {
  EXPECT_THAT(taped(*backward(loopOf("%next = fmul %state, %v : f32"))), ElementsAre("state"));
}

TEST(Reverse, OnlyAUsedAtomicResultIsLogged) {
  std::string claim = "%v = load %xi : f32\n%slot = atomic_add %count, 1:i32 : i32\n";
  EXPECT_FALSE(reverseMode(*entry(claim + "store %yi, %v"), kRequest).forward);
  ReverseMode mode = reverseMode(*entry(claim + "%to = ptr_add %y, %slot scale=4 : ptr\nstore %to, %v"), kRequest);
  ASSERT_TRUE(mode.forward);
  verify(*mode.forward);
  EXPECT_FALSE(analysis::bufferEffects(*tidied(std::move(mode.backward)))[2].isRead);
}

TEST(Modes, RefuseWhatWouldBeASilentZero) {
  const std::pair<std::string, std::string> cases[] = {
      {"%b = bitcast %v : i32\n%c = add %b, 1:i32 : i32 @7\n%r = bitcast %c : f32", "bits of a float"},
      {"%b = load %xi : i8 @7\n%r = stof %b : f32", "another size"},
      {"%r = atomic_add %y, %v : f32 @7", "the result of this atomic"},
      {"%p = load %count : ptr\n%r = load %p : f32 @7", "whose array is not known"},
  };
  for (const auto& [body, cause] : cases) {
    auto function = entry("%v = load %xi : f32\n" + body + "\nstore %yi, %r");
    auto refusal = ThrowsMessage<Error>(AllOf(HasSubstr("k.cu:7: error"), HasSubstr(cause), HasSubstr("help:")));
    EXPECT_THAT([&] { forwardMode(*function, kRequest); }, refusal);
    EXPECT_THAT([&] { reverseMode(*function, kRequest); }, refusal);
  }
}

}  // namespace
}  // namespace unweave::autodiff
