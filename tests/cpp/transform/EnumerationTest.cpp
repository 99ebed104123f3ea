// Passes that rewrite a launch on the strength of a test must leave memory as the launch did, whatever the arguments.
#include "support/Enumeration.h"

#include <gtest/gtest.h>

#include <set>

#include "autodiff/stencil/ScatterToGather.h"
#include "ir/Clone.h"
#include "ir/Verifier.h"
#include "rewrite/simplify/Simplify.h"
#include "support/StencilKernel.h"
#include "transform/finish/Narrow.h"

namespace unweave::transform {
namespace {

using namespace ir;
using test::Enumeration;
using Access = Enumeration::Access;

constexpr unsigned kDraws = 6;

/// `compare` returns whether the rewritten launch ran, which it must in `leastShare` of the cases.
template <class Kernel>
void compareRuns(void (*pass)(Function&), unsigned usualSeeds, double leastShare,
                 bool (*compare)(const Enumeration& before, const Enumeration& after)) {
  unsigned seeds = test::seedCount(usualSeeds), rewritten = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    Kernel kernel(seed);
    rewrite::simplify(kernel.host());
    std::unique_ptr<Function> changed = clone(kernel.host());
    pass(*changed);
    verify(*changed);
    for (unsigned draw = 0; draw < kDraws; ++draw) {
      std::vector<int64_t> arguments = kernel.drawArguments();
      Enumeration before(kernel.host(), arguments), after(*changed, arguments);
      before.stepsLeft = 50'000;
      after.stepsLeft = 5'000'000;
      if (!before.run()) continue;
      EXPECT_TRUE(after.run()) << (after.hasOverflowed() ? "it overflows" : "it does not end");
      rewritten += compare(before, after);
      ASSERT_FALSE(testing::Test::HasFailure())
          << fmt::format("seed {}, with {}\n{}\n{}", seed, arguments, print(kernel.host()), print(*changed));
    }
  }
  EXPECT_GE(rewritten, leastShare * seeds * kDraws);
}

std::set<int64_t> addressesOf(const Enumeration& run) {
  std::set<int64_t> addresses;
  for (const Access& access : run.accesses) addresses.insert(access.begin);
  return addresses;
}

bool areExclusiveAtomicsAlone(const Enumeration& run) {
  std::map<std::pair<const Op*, int64_t>, std::set<int64_t>> threads;
  for (const Access& access : run.accesses) threads[{access.launch, access.begin}].insert(access.thread);
  return std::ranges::all_of(run.accesses, [&](const Access& access) {
    return !access.op->isAtomic() || !access.op->operand(2)->is(1) ||
           threads[{access.launch, access.begin}].size() == 1;
  });
}

TEST(Enumerated, AGatheredStencilAddsWhatTheScatteredOneDid) {
  compareRuns<test::StencilKernel>(
      autodiff::scatterToGather, 300, 0.12, [](const Enumeration& before, const Enumeration& after) {
        EXPECT_TRUE(addressesOf(after) == addressesOf(before));
        EXPECT_TRUE(after.memory == before.memory);
        EXPECT_TRUE(areExclusiveAtomicsAlone(after));
        return std::ranges::any_of(after.accesses,
                                   [](const Access& access) { return access.op->hasFlag(flag::Gathered); });
      });
}

TEST(Enumerated, NarrowIndicesGiveTheSameAddresses) {
  compareRuns<test::IndexKernel>(narrowIndices, 800, 0.3, [](const Enumeration& before, const Enumeration& after) {
    EXPECT_TRUE(after.memory == before.memory);
    if (after.accesses.empty()) return false;
    const Op& launch = *after.accesses[0].launch;
    return launch.parentOp() && &launch.parent() == &launch.parentOp()->region(0);
  });
}

}  // namespace
}  // namespace unweave::transform
