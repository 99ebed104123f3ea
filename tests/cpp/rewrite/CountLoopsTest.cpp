// A loop that has been given a limit must visit what it did before, also where it wraps or never ends.
#include <gtest/gtest.h>

#include "analysis/control/Loops.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "rewrite/simplify/Simplify.h"
#include "support/Enumeration.h"

namespace unweave::rewrite {
namespace {

using namespace ir;
using enum Opcode;

using Make = std::function<void(const Builder&, Value* memory, Value* a, Value* b)>;

/// The first addresses that are touched. There are enough to show a byte that goes round for ever.
std::vector<int64_t> visitsOf(const Function& host, int a, int b) {
  constexpr size_t kMostVisits = 260;
  test::Enumeration run(host, {1 << 20, a, b});
  run.beforeOperation = [&](const Op&) { run.stepsLeft = run.accesses.size() < kMostVisits ? 100 : 0; };
  run.run();
  std::vector<int64_t> visits;
  visits.reserve(run.accesses.size());
  for (const auto& access : run.accesses) visits.push_back(access.begin);
  return visits;
}

void expectSameVisits(const Make& make, bool isCounted, std::initializer_list<int> arguments) {
  auto build = [&] {
    auto host = std::make_unique<Function>(Function::Kind::Host, "k");
    Value *memory = host->addParameter(Type::Ptr, "p"), *a = host->addParameter(Type::I8, "a"),
          *b = host->addParameter(Type::I8, "b");
    Builder at = Builder::atEnd(host->body());
    Values shape(launch_operand::Count, at.integer(Type::I64, 1));
    make(Builder::atEnd(at.create(Launch, shape).addRegion()), memory, a, b);
    return host;
  };
  auto before = build(), after = build();
  simplify(*after);
  verify(*after);
  SCOPED_TRACE(print(*before) + print(*after));
  ASSERT_EQ(analysis::limitOf(*collect(after->body(), Loop).at(0)).has_value(), isCounted);
  for (int a : arguments)
    for (int b : arguments) ASSERT_EQ(visitsOf(*after, a, b), visitsOf(*before, a, b)) << a << ' ' << b;
}

/// As the front end leaves a loop: tested once before it, and then at the end of each iteration.
template <class Step, class Test>
void emitLoop(const Builder& at, Value* memory, Value* first, Value* guard, Step&& step, Test&& test) {
  at.ifThen(guard, [&](const Builder& inside) {
    Op& loop = inside.createLoop(inside.boolean(true));
    Carried counter = addCarried(loop, first);
    Builder body = Builder::atEnd(loop.region());
    Value* place = counter.argument();
    if (place->type() != Type::Ptr) place = body.ptrAdd(memory, body.resize(place, Type::I32, true), 1);
    body.store(place, body.zero(Type::I8));
    counter.setNext(step(body, counter.argument()));
    loop.region().yield().setOperand(0, test(body, counter));
  });
}

enum class Form : uint8_t { For, FromZero, StepsInTest, DoWhile };

TEST(CountLoops, IntegersThatMeetTheirEnd) {
  for (Form form : {Form::For, Form::FromZero, Form::StepsInTest, Form::DoWhile}) {
    for (int stride : {1, -1, 2, 3, -6, -128}) {
      auto make = [&](const Builder& at, Value* memory, Value* a, Value* b) {
        auto step = [&](const Builder& in, Value* i) { return in.emit(Add, {i, in.integer(Type::I8, stride)}); };
        auto test = [&](const Builder& in, Carried i) {
          return in.emit(Ne, {form == Form::StepsInTest ? i.argument() : i.next(), b});
        };
        if (form == Form::FromZero) a = at.zero(Type::I8);
        Value* guard = form == Form::DoWhile ? at.boolean(true) : at.emit(Ne, {a, b});
        emitLoop(at, memory, form == Form::StepsInTest ? step(at, a) : a, guard, step, test);
      };
      expectSameVisits(make, form != Form::DoWhile, {-128, -1, 0, 1, 6, 127});
    }
  }
}

TEST(CountLoops, Pointers) {
  for (auto [opcode, isFirst] : {std::pair(Ne, true), {ULt, true}, {ULt, false}, {ULe, true}, {ULe, false}}) {
    for (auto [stride, scale] : {std::pair(1, 4), {-1, 4}, {2, 4}, {1, 12}, {-3, 2}}) {
      auto make = [&](const Builder& at, Value* memory, Value* a, Value* b) {
        Value* first = at.ptrAdd(memory, at.resize(a, Type::I32, true), 4);
        Value* end =
            at.ptrAdd(std::abs(stride) == 1 ? first : memory, at.resize(b, Type::I32, true), stride == -1 ? -4 : 4);
        auto goesOn = [&](const Builder& in, Value* p) {
          return in.emit(opcode, isFirst ? Values{p, end} : Values{end, p});
        };
        emitLoop(
            at, memory, first, goesOn(at, first),
            [&](const Builder& in, Value* p) { return in.ptrAdd(p, in.integer(Type::I32, stride), scale); },
            [&](const Builder& in, Carried p) { return goesOn(in, p.next()); });
      };
      expectSameVisits(make, true, {-3, 0, 1, 6});
    }
  }
}

}  // namespace
}  // namespace unweave::rewrite
