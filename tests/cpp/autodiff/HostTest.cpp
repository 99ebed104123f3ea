// The form of the derivatives of host programs. Their values are tested from source, in tests/python.
#include <gmock/gmock.h>

#include "analysis/memory/Distinct.h"
#include "analysis/memory/Effects.h"
#include "autodiff/Autodiff.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/build/MutableVariables.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::autodiff {
namespace {

using namespace ir;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const Request kRequest = {.inputs = {0}, .outputs = {1}, .sparesExtents = true};

std::string launch(const std::string& name, const std::string& operation, const std::string& to,
                   const std::string& from) {
  return "launch 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 0:i64 \"" + name + "\" {\n %v" + name + " = load " + from +
         " : f32\n %r" + name + " = " + operation + " %v" + name + " : f32\n store " + to + ", %r" + name + "\n}\n";
}

std::unique_ptr<Function> program(const std::string& body) {
  return parse(
      "func @f(%x: ptr<f32> noalias, %y: ptr<f32> noalias, %n: i32) {\n%a = alloc 4:i64 stride=4 : ptr\n"
      "%b = alloc 4:i64 stride=4 : ptr\n" +
          body + "free %a\nfree %b\n}",
      "host.cu");
}

ReverseMode reversed(const std::string& body) {
  ReverseMode mode = reverseMode(*program(body), kRequest, rewrite::simplify);
  verify(*mode.backward);
  rewrite::simplify(*mode.backward);
  return mode;
}

std::vector<std::string> launchesOf(const Function& function) {
  std::vector<std::string> names;
  for (const Op* op : collect(function.body(), Opcode::Launch)) names.push_back(op->attributes.text);
  return names;
}

std::string pingPong(const std::string& operation) {
  return "copy %a, %x, 4:i64\n%last, %spare, %done = loop true, %a, %b, 0:i32 : ptr, ptr, i32 (%from, %to, %step) {\n" +
         launch("step", operation, "%to", "%from") +
         "%next = add %step, 1:i32 : i32\n%again = slt %next, %n : bool\nyield %again, %to, %from, %next\n}\n"
         "copy %y, %last, 4:i64\n";
}

TEST(HostReverse, RunsAgainOnlyWhatASweepReads) {
  ReverseMode mode = reversed(launch("first", "sin", "%a", "%x") + launch("second", "sin", "%b", "%a") +
                              launch("third", "fneg", "%y", "%b"));
  EXPECT_THAT(launchesOf(*mode.backward), ElementsAre("first", "third_backward", "second_backward", "first_backward"));
  EXPECT_FALSE(mode.backward->parameterWith({Role::Budget}));
  EXPECT_FALSE(mode.forward);
}

TEST(HostReverse, WritesNoArgumentAndNoCotangent) {
  ReverseMode mode = reversed(launch("first", "sin", "%y", "%x") + launch("second", "sin", "%y", "%y"));
  std::vector<analysis::BufferEffects> effects = analysis::bufferEffects(*mode.backward);
  for (unsigned index : {0, 1, 4}) EXPECT_FALSE(effects[index].isWritten) << index;
  EXPECT_TRUE(effects[3].isWritten);
}

TEST(HostReverse, SwappedPointersNeedOneVersionAndNoExtent) {
  ReverseMode mode = reversed(pingPong("sin"));
  EXPECT_THAT(launchesOf(*mode.backward), ElementsAre("add_gradient", "step", "step_backward", "add_gradient"));
  EXPECT_TRUE(mode.backward->parameterWith({Role::Budget}));
  EXPECT_TRUE(collect(mode.backward->body(), Opcode::Extent).empty());
}

TEST(HostReverse, ALinearLoopSavesNoBuffer) {
  ReverseMode mode = reversed(pingPong("fneg"));
  EXPECT_THAT(launchesOf(*mode.backward), ElementsAre("add_gradient", "step_backward", "add_gradient"));
  EXPECT_TRUE(collect(mode.backward->body(), Opcode::Copy).empty());
}

TEST(HostReverse, WhatTheHostReadsBackIsLogged) {
  ReverseMode mode = reversed(launch("first", "sin", "%a", "%x") + "%seen = load %a : f32\nstore %y, %seen\n");
  ASSERT_TRUE(mode.forward);
  verify(*mode.forward);
  EXPECT_THAT(launchesOf(*mode.backward), ElementsAre("first_backward"));
}

TEST(HostReverse, RefusesAPointerThatTheHostKeepsInMemory) {
  std::string body = "%table = alloc 8:i64 stride=8 : ptr\nstore %table, %x\n%p = load %table : ptr @9:2\n" +
                     launch("use", "sin", "%y", "%p");
  EXPECT_THAT([&] { reversed(body); }, ThrowsMessage<Error>(HasSubstr("host.cu:9:2: error: cannot differentiate")));
}

TEST(HostForward, ShadowsAreZeroedAndFreedWithTheirAllocations) {
  auto tangents = forwardMode(*program(pingPong("sin")), kRequest);
  verify(*tangents);
  EXPECT_EQ(collect(tangents->body(), [](const Op& op) { return op.hasFlag(flag::Zeroed); }).size(), 2);
  EXPECT_EQ(collect(tangents->body(), Opcode::Free).size(), 4);
  EXPECT_THAT(launchesOf(*tangents), ElementsAre("step"));
}

TEST(Distinct, FollowsALoopThatSwapsButNotOneThatMerges) {
  for (bool swaps : {true, false}) {
    auto function = program(std::string("%p, %q = loop true, %a, %b : ptr, ptr (%from, %to) {\nyield true, %to, ") +
                            (swaps ? "%from" : "%to") + "\n}\n");
    const Op& loop = *collect(function->body(), Opcode::Loop)[0];
    EXPECT_EQ(analysis::areDistinct(loop.result(0), loop.result(1), analysis::PointsTo(*function)), swaps);
  }
}

TEST(MutableVariables, AreThreadedThroughLoopsAndBranches) {
  auto function = parse("func @f(%out: ptr<i32> noalias, %n: i32, %c: bool) {\n}");
  rewrite::MutableVariables variables(*function);
  rewrite::Variable last = variables.declare(Type::I32, "last");
  Builder at = Builder::atEnd(function->body());
  at.forRange(at.zero(Type::I32), function->parameter(1), at.integer(Type::I32, 1), [&](const Builder& body, Value* i) {
    body.ifThen(function->parameter(2), [&](const Builder& inside) { last.set(inside, i); });
  });
  at.store(function->parameter(0), last.get(at));
  variables.promote();
  verify(*function);
  std::vector<Op*> stores = collect(function->body(), Opcode::Store);
  ASSERT_EQ(stores.size(), 1);
  EXPECT_TRUE(stores[0]->operand(1)->definedBy(Opcode::Loop));
}

}  // namespace
}  // namespace unweave::autodiff
