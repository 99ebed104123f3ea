// Random host functions that select, swap and allocate pointers. Those that a launch is told are distinct must be.
#include "analysis/memory/Distinct.h"

#include <gtest/gtest.h>

#include "ir/Verifier.h"
#include "support/Enumeration.h"
#include "support/IndexKernel.h"

namespace unweave::analysis {
namespace {

using namespace ir;
using enum Opcode;
using test::Enumeration;

class PointerProgram {
 public:
  explicit PointerProgram(unsigned seed) : dice_(seed) {
    Values pointers = host_->body().arguments();
    pointers.pop_back();
    addBlock(Builder::atEnd(host_->body()), pointers, host_->parameter(3), 2);
  }

  const Function& host() const { return *host_; }

 private:
  /// The bits of `state` decide the branches.
  Values addBlock(const Builder& at, Values pointers, Value* state, unsigned depth) {
    for (int64_t count = 1 + dice_.below(3); count > 0; --count) {
      Value *&a = pointers[dice_.below(3)], *&b = pointers[dice_.below(3)];
      Value* bit = at.emit(And, {state, at.integer(Type::I32, 1 << dice_.below(4))});
      Value* test = at.emit(Ne, {bit, at.zero(Type::I32)});
      auto nested = [&](const Builder& inside) { return addBlock(inside, pointers, state, depth - 1); };
      switch (dice_.below(depth == 0 ? 5 : 9)) {
        case 0: std::swap(a, b); break;
        case 1: std::tie(a, b) = std::pair{at.select(test, a, b), at.select(test, b, a)}; break;
        case 2: a = dice_.chance(0.5) ? b : at.select(test, a, b); break;
        case 3: a = at.ptrAdd(a, at.integer(Type::I32, 1), 4); break;
        case 4: a = at.emit(Alloc, {at.integer(Type::I64, 64)}); break;
        case 5:
        case 6: pointers = at.ifElse(test, nested, nested); break;
        default: pointers = addLoop(at, pointers, state, depth - 1);
      }
    }
    addLaunch(at, pointers);
    return pointers;
  }

  Values addLoop(const Builder& at, Values pointers, Value* state, unsigned depth) {
    Op& loop = at.createLoop(at.emit(Ne, {state, at.zero(Type::I32)}));
    Builder body = Builder::atEnd(loop.region());
    for (Value*& pointer : pointers) pointer = addCarried(loop, pointer).argument();
    Carried rest = addCarried(loop, state);
    Values next = addBlock(body, pointers, rest.argument(), depth);
    rest.setNext(body.emit(LShr, {rest.argument(), at.integer(Type::I32, 1)}));
    loop.region().yield().setOperand(0, body.emit(Ne, {rest.next(), at.zero(Type::I32)}));
    for (size_t i = 0; i < pointers.size(); ++i) {
      Carried{loop, i}.setNext(next[i]);
      pointers[i] = loop.result(i);
    }
    return pointers;
  }

  /// Its one thread stores through two of the pointers.
  void addLaunch(const Builder& at, const Values& pointers) {
    Op& launch = at.create(Launch, Values(launch_operand::Count, at.integer(Type::I64, 1)));
    Builder kernel = Builder::atEnd(launch.addRegion());
    int64_t first = dice_.below(3);
    for (int64_t i : {first, (first + 1) % 3}) kernel.store(pointers[i], kernel.zero(Type::F32));
  }

  std::unique_ptr<Function> host_ =
      parse("func @f(%p: ptr<f32> noalias, %q: ptr<f32> noalias, %r: ptr<f32> noalias, %state: i32) {\n}");
  test::Dice dice_;
};

TEST(Enumerated, DistinctPointersLeadToDifferentBuffers) {
  constexpr int64_t kApart = Enumeration::kAllocationsApart;
  unsigned seeds = test::seedCount(500), despitePointsTo = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    PointerProgram program(seed);
    verify(program.host());
    PointsTo pointsTo(program.host());
    std::map<const Op*, bool> areApart;
    for (const Op* launch : collect(program.host().body(), Launch)) {
      std::vector<Op*> stores = launch->region().ops();
      areApart[launch] = areDistinct(stores[0]->operand(0), stores[1]->operand(0), pointsTo);
      despitePointsTo += areApart[launch] && pointsTo.mayOverlap(*stores[0], *stores[1]);
    }
    for (int64_t state = 0; state < 16; ++state) {
      Enumeration run(program.host(), {kApart, 2 * kApart, 3 * kApart, state});
      ASSERT_TRUE(run.run());
      for (size_t i = 0; i < run.accesses.size(); i += 2) {
        const Enumeration::Access &a = run.accesses[i], &b = run.accesses[i + 1];
        ASSERT_FALSE(areApart[a.launch] && a.begin / kApart == b.begin / kApart)
            << "seed " << seed << ", state " << state << "\n"
            << print(program.host());
      }
    }
  }
  EXPECT_GE(despitePointsTo, seeds / 4);
}

}  // namespace
}  // namespace unweave::analysis
