// What is concluded from the sizes of a launch must be true of every thread in it.
#include <gtest/gtest.h>

#include "analysis/control/Waits.h"
#include "analysis/launch/Overruns.h"
#include "analysis/launch/Races.h"
#include "rewrite/simplify/Simplify.h"
#include "support/Enumeration.h"
#include "support/IndexKernel.h"
#include "transform/finish/Outline.h"

namespace unweave::analysis {
namespace {

using namespace ir;
using enum Opcode;
using test::Dice;
using test::Enumeration;
using test::IndexKernel;

Interval drawInterval(Dice& dice, Type type) {
  Interval all = Interval::of(type);
  Wide low = dice.oneOf<Wide>({all.low, -9, -3, 0, 0, 1, 5, 28, Wide{all.high} - 9}) + dice.below(8);
  Wide high = low + dice.oneOf({0, 0, 1, 3, 7, 12});
  return {static_cast<int64_t>(std::clamp<Wide>(low, all.low, all.high)),
          static_cast<int64_t>(std::clamp<Wide>(high, all.low, all.high))};
}

std::vector<int64_t> membersOf(Interval interval) {
  std::vector<int64_t> members;
  for (Wide member = interval.low; member <= interval.high; ++member) members.push_back(static_cast<int64_t>(member));
  return members;
}

void expectSoundIntervals(const Op& op, Dice& dice) {
  size_t count = op.operands().size();
  Type from = op.operand(0)->type(), to = op.result()->type();
  for (unsigned draw = 0; draw < 1500; ++draw) {
    std::array given = {drawInterval(dice, from), drawInterval(dice, from)}, narrowed = given;
    Interval result = resultOf(op, std::span(given).first(count)), wanted = drawInterval(dice, to) & result;
    if (!wanted.isEmpty()) narrowOperands(op, wanted, std::span(narrowed).first(count));
    for (int64_t a : membersOf(given[0])) {
      for (int64_t b : membersOf(given[1])) {
        std::array bits = {truncated(a, from), truncated(b, from)};
        Interval actual = Interval::of(evaluate(op, std::span(bits).first(count)), to);
        bool areKept = narrowed[0].contains(Interval::exactly(a)) && narrowed[1].contains(Interval::exactly(b));
        ASSERT_TRUE(result.contains(actual) && (areKept || !wanted.contains(actual)))
            << op.info().mnemonic << " of " << a << " and " << b << " in " << bitWidth(from) << " bits";
      }
    }
  }
}

TEST(Interval, HoldsEveryResultAndKeepsEveryOperandThatGivesOne) {
  Function function(Function::Kind::Host, "f");
  Builder at = Builder::atEnd(function.body());
  Dice dice(0);
  for (Type type : {Type::Bool, Type::I8, Type::I32, Type::I64}) {
    Value* x = function.addParameter(type, "x");
    for (auto opcode = Add; opcode <= ULe; opcode = static_cast<Opcode>(static_cast<int>(opcode) + 1))
      expectSoundIntervals(*at.emit(opcode, infoOf(opcode).shape == Shape::IntUnary ? Values{x} : Values{x, x})->op(),
                           dice);
    for (Type other : {Type::Bool, Type::I16, Type::I64})
      for (bool isSigned : {false, true})
        if (other != type) expectSoundIntervals(*at.resize(x, other, isSigned)->op(), dice);
  }
}

/// One launch of a random kernel, evaluated and enumerated.
struct Trial {
  Evaluator& evaluator;
  const Enumeration& run;
  /// The enumerated operation for each access of the slice.
  const std::vector<Op*>& accesses;
  /// Whether an enumerated access lies in the buffer that its address came from.
  std::function<bool(const Enumeration::Access&)> isInside;
};

void forEachTrial(const std::function<void(const Trial&)>& examine) {
  for (unsigned seed = 0; seed < test::seedCount(600) && !testing::Test::HasFailure(); ++seed) {
    IndexKernel random(seed);
    Function& host = random.host();
    rewrite::simplify(host);
    // Memory must be safe even from a program that overflows.
    walk(host.body(), [](Op& op) { op.attributes.flags = 0; });
    std::vector<Op*> accesses = collect(host.body(), [](const Op& op) { return op.has(trait::Reads | trait::Writes); });
    if (accesses.empty()) continue;
    PointsTo pointsTo(host);
    auto [kernel, operands] = transform::outline(random.launch(), pointsTo);
    IndexSlice slice(*kernel);
    Dice dice(seed);
    for (unsigned draw = 0; draw < 8; ++draw) {
      std::vector<int64_t> sizes = random.drawArguments();
      sizes[0] = 3 * IndexKernel::kOtherBuffers;
      SCOPED_TRACE(fmt::format("seed {}, {}", seed, random.describe(sizes)));
      Enumeration run(host, sizes);
      run.stepsLeft = 20'000;
      if (!run.run()) continue;

      // The buffer ends at the last access, or just short of it.
      int64_t end = 0;
      for (const Enumeration::Access& access : run.accesses)
        if (auto offset = Bits(access.end) - sizes[0]; offset < 1 << 30) end = std::max<int64_t>(end, offset);
      size_t bytes = std::max<int64_t>(end - dice.oneOf({0, 0, 1, 4, 40}), 0);
      auto bytesOf = [&](const Value* buffer) { return buffer == random.buffer() ? bytes : size_t{1} << 12; };
      std::vector<runtime::Argument> arguments;
      for (const Value* operand : operands) {
        runtime::Argument& argument = arguments.emplace_back(runtime::Argument{run.hostValue(operand)});
        const Value* buffer = pointsTo.of(operand).single();
        if (buffer) argument.buffer = {reinterpret_cast<std::byte*>(sizes[buffer->index()]), bytesOf(buffer)};
      }
      auto size = [&](size_t index) { return static_cast<uint32_t>(sizes[index]); };
      Evaluator evaluator(slice, {{size(3), size(4), 1}, {size(5), size(6), 1}, 0, arguments});
      examine({evaluator, run, accesses, [&](const Enumeration::Access& access) {
                 const Value* buffer = pointsTo.of(access.op->operand(0)).single();
                 Bits start = sizes[buffer->index()];
                 return access.begin - start < bytesOf(buffer) && access.end - start <= bytesOf(buffer);
               }});
    }
  }
}

TEST(Overruns, AgreeWithEveryThreadOfSmallLaunches) {
  unsigned safe = 0, cleared = 0, unsafe = 0, found = 0;
  forEachTrial([&](const Trial& trial) {
    Overruns overruns = findOverruns(trial.evaluator, {});
    bool isSafe = true;
    for (const Enumeration::Access& access : trial.run.accesses) {
      if (trial.isInside(access)) continue;
      isSafe = false;
      ASSERT_TRUE(overruns.areSuspect[std::ranges::find(trial.accesses, access.op) - trial.accesses.begin()]);
    }
    ASSERT_FALSE(isSafe && overruns.certain) << overruns.certain->message;
    ++(isSafe ? safe : unsafe);
    cleared += std::ranges::count(overruns.areSuspect, true) == 0;
    found += overruns.certain.has_value();
  });
  EXPECT_GT(cleared, 0.8 * safe);
  EXPECT_GT(found, 0.8 * unsafe);
  EXPECT_GT(std::min(safe, unsafe), 500);
}

TEST(Races, AreReportedOnlyWhereTwoThreadsMeet) {
  unsigned found = 0;
  forEachTrial([&](const Trial& trial) {
    if (!findRace(trial.evaluator)) return;
    ++found;
    auto isRacedFor = [&](const Enumeration::Access& store) {
      return store.op->is(Store) && std::ranges::any_of(trial.run.accesses, [&](const Enumeration::Access& other) {
               return other.thread != store.thread && other.begin < store.end && store.begin < other.end;
             });
    };
    ASSERT_TRUE(std::ranges::any_of(trial.run.accesses, isRacedFor));
  });
  EXPECT_GT(found, 200);
}

bool loopOnlyWaits(std::string_view body) {
  auto kernel = parse(fmt::format(R"(kernel @k(%flag: ptr<i32> noalias, %other: ptr<i32> noalias) {{
    %last = loop true, 0:i32 : i32 (%count) {{
      %next = add %count, 1:i32 : i32
      {}
      %go = eq %seen, 0:i32 : bool
      yield %go, %next
    }}
  }})",
                                  body));
  return onlyWaits(*collect(kernel->body(), Loop).front(), PointsTo(*kernel));
}

TEST(Waits, DoTheSameInEachIteration) {
  EXPECT_TRUE(loopOnlyWaits("%seen = load %flag volatile : i32"));
  EXPECT_TRUE(loopOnlyWaits("%seen = atomic_cas %flag, 1:i32, 2:i32 : i32"));
  EXPECT_FALSE(loopOnlyWaits("%seen = atomic_add %flag, 1:i32 : i32"));
  EXPECT_FALSE(loopOnlyWaits("%at = ptr_add %flag, %count scale=4 : ptr\n%seen = load %at volatile : i32"));
  EXPECT_FALSE(loopOnlyWaits("%polled = load %flag volatile : i32\n%seen = sdiv %count, %polled : i32"));
  EXPECT_FALSE(loopOnlyWaits("%seen = load %flag volatile : i32\nstore %other, 1:i32"));
}

}  // namespace
}  // namespace unweave::analysis
