// Whenever the test that an analysis emits passes, what it promises must be true of every thread of the launch.
#include "support/Enumeration.h"

#include <gtest/gtest.h>

#include <set>

#include "ir/Verifier.h"
#include "rewrite/guards/Coverage.h"
#include "rewrite/guards/RadixTest.h"
#include "rewrite/simplify/Simplify.h"
#include "support/IndexKernel.h"

namespace unweave::rewrite {
namespace {

using namespace analysis;
using namespace ir;
using test::Enumeration;
using test::IndexKernel;
using Accesses = std::vector<Enumeration::Access>;

constexpr unsigned kDraws = 12;

struct Claim {
  Value* test = nullptr;  ///< Null if the analysis has nothing to say.
  std::function<bool(Enumeration&)> holds;
  /// Called before the test is computed.
  std::function<void(Enumeration&)> prepare = [](Enumeration&) {};
};

std::vector<Op*> accessesOf(const IndexKernel& kernel) {
  return accessesTo(kernel.buffer(), kernel.launch().region(), PointsTo(kernel.host()));
}

/// An analysis that never promises anything is right too, so `leastShare` of the launches must put a promise to the
/// test.
void expectSound(double leastShare, const std::function<Claim(const IndexKernel&)>& claimOf,
                 unsigned usualSeeds = 600) {
  unsigned seeds = test::seedCount(usualSeeds), confirmed = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    IndexKernel kernel(seed);
    simplify(kernel.host());
    if (collect(kernel.host().body(), Opcode::Store).empty()) continue;
    Claim claim = claimOf(kernel);
    verify(kernel.host());
    for (unsigned draw = 0; claim.test && draw < kDraws; ++draw) {
      std::vector<int64_t> arguments = kernel.drawArguments();
      Enumeration run(kernel.host(), arguments);
      run.stepsLeft = 20'000;
      claim.prepare(run);
      if (!run.hostValue(claim.test) || !run.run()) continue;
      ASSERT_TRUE(claim.holds(run)) << "seed " << seed << ", " << kernel.describe(arguments);
      confirmed += run.accesses.size() > 2;
    }
  }
  EXPECT_GE(confirmed, leastShare * seeds * kDraws);
}

/// The accesses to each float of the buffer, in the order in which they ran.
std::map<int64_t, Accesses> byAddress(const Enumeration& run, const IndexKernel& kernel) {
  std::vector<Op*> ops = accessesOf(kernel);
  std::map<int64_t, Accesses> touched;
  for (const Enumeration::Access& access : run.accesses)
    for (int64_t at = access.begin; at < access.end && std::ranges::count(ops, access.op) != 0; at += 4)
      touched[at].push_back(access);
  return touched;
}

template <class Predicate>
auto ofEveryAddress(const IndexKernel& kernel, Predicate holds) {
  return [&kernel, holds](const Enumeration& run) {
    return std::ranges::all_of(byAddress(run, kernel), [&](const auto& entry) { return holds(entry.second); });
  };
}

int64_t integerOf(Enumeration& run, const Value* value) { return asSigned(run.hostValue(value), value->type()); }

bool staysWithin(const std::map<int64_t, Accesses>& touched, int64_t begin, int64_t end) {
  return touched.empty() || (begin <= touched.begin()->first && touched.rbegin()->first + 4 <= end);
}

bool covers(const std::map<int64_t, Accesses>& touched, int64_t begin, int64_t end) {
  return begin >= end || 4 * std::distance(touched.lower_bound(begin), touched.lower_bound(end)) == end - begin;
}

Ownership ownershipOf(const IndexKernel& kernel) {
  return emitOwnershipTests(kernel.launch(), kernel.buffer(), PointsTo(kernel.host()));
}

TEST(Enumerated, AnExclusiveAddressHasOneThread) {
  expectSound(0.3, [](const IndexKernel& kernel) {
    auto hasOneThread = [](const Accesses& all) { return all.front().thread == all.back().thread; };
    return Claim{ownershipOf(kernel).isExclusive, ofEveryAddress(kernel, hasOneThread)};
  });
}

TEST(Enumerated, AnAddressThatIsTouchedOnceHasOneAccess) {
  expectSound(0.25, [](const IndexKernel& kernel) {
    auto isSingle = [](const Accesses& all) { return all.size() == 1; };
    return Claim{ownershipOf(kernel).isTouchedOnce, ofEveryAddress(kernel, isSingle)};
  });
}

TEST(Enumerated, ALoopNeverReadsBackWhatItWrote) {
  expectSound(0.1, [](const IndexKernel& kernel) {
    std::vector<Op*> loops = collect(kernel.launch().region(), Opcode::Loop);
    std::erase_if(loops, [&](const Op* loop) { return !loop->region().encloses(&accessesOf(kernel)[0]->parent()); });
    if (loops.empty()) return Claim{};
    const Op& loop = *loops.back();
    auto starts = std::make_shared<std::set<size_t>>();
    auto noteStarts = [&loop, starts](Enumeration& run) {
      starts->clear();
      run.beforeOperation = [&, starts](const Op& op) {
        if (&op == &loop) starts->insert(run.accesses.size());
      };
    };
    auto holds = [starts, ops = accessesOf(kernel)](const Enumeration& run) {
      std::set<int64_t> written;
      for (size_t i = 0; i < run.accesses.size(); ++i) {
        if (starts->contains(i)) written.clear();
        const Enumeration::Access& access = run.accesses[i];
        for (int64_t at = access.begin; at < access.end && std::ranges::count(ops, access.op) != 0; at += 4) {
          if (access.op->is(Opcode::Load) && written.contains(at)) return false;
          if (access.op->is(Opcode::Store)) written.insert(at);
        }
      }
      return true;
    };
    return Claim{emitNeverReadBackTest(kernel.launch(), loop, kernel.buffer(), PointsTo(kernel.host())), holds,
                 noteStarts};
  });
}

TEST(Enumerated, ASpanHoldsEveryAccess) {
  expectSound(0.5, [](const IndexKernel& kernel) {
    std::optional<Span> span = emitSpan(kernel.launch(), kernel.buffer(), accessesOf(kernel));
    auto holds = [&kernel, span](Enumeration& run) {
      return staysWithin(byAddress(run, kernel), integerOf(run, span->begin), integerOf(run, span->end));
    };
    return span ? Claim{span->isValid, holds} : Claim{};
  });
}

TEST(Enumerated, AReachHoldsEveryAccess) {
  expectSound(0.5, [](const IndexKernel& kernel) {
    std::optional<Reach> reach = emitReach(kernel.launch(), kernel.buffer(), PointsTo(kernel.host()));
    auto holds = [&kernel, reach](Enumeration& run) {
      int64_t begin = -integerOf(run, reach->before);
      return staysWithin(byAddress(run, kernel), begin, begin + integerOf(run, reach->bytes));
    };
    return reach ? Claim{reach->isValid, holds} : Claim{};
  });
}

TEST(Enumerated, ACoveredSpanHasNoGap) {
  expectSound(0.15, [](const IndexKernel& kernel) {
    std::optional<Span> span = emitCoveredSpan(kernel.launch(), kernel.buffer(), accessesOf(kernel));
    auto holds = [&kernel, span](Enumeration& run) {
      return covers(byAddress(run, kernel), integerOf(run, span->begin), integerOf(run, span->end));
    };
    return span ? Claim{span->isValid, holds} : Claim{};
  });
}

TEST(Enumerated, ACoveredBufferHasOneAccessToEachElement) {
  expectSound(0.1, [](const IndexKernel& kernel) {
    std::vector<Op*> ops = accessesOf(kernel);
    if (&ops.front()->parent() != &ops.back()->parent()) return Claim{};
    Value* isCovered = emitCoverageTest(kernel.launch(), kernel.buffer(), ops);
    Value* isExclusive = ownershipOf(kernel).isExclusive;
    // Only one extent can pass, which is where the analysis believes that the accesses end.
    std::optional<Span> span = emitCoveredSpan(kernel.launch(), kernel.buffer(), ops);
    auto chooseExtent = [span](Enumeration& run) { run.extent = span ? integerOf(run, span->end) : 0; };
    auto holds = [&kernel](const Enumeration& run) {
      auto touched = byAddress(run, kernel);
      return covers(touched, 0, run.extent) && staysWithin(touched, 0, run.extent) &&
             std::ranges::all_of(touched, [](const auto& entry) { return entry.second.size() == 1; });
    };
    return Claim{Builder(kernel.launch()).emit(Opcode::And, {isCovered, isExclusive}), holds, chooseExtent};
  });
}

/// What holds of an integer where an operation uses it, if a test passes. It may read the iteration of each loop.
struct Promise {
  using Iterations = std::map<const Op*, int64_t>;

  const Value* test;
  std::function<bool(Enumeration&, int64_t number, const Iterations&)> holds;
};

/// Of `leastShare` of the uses or more, some promise must be put to the test.
void expectOfEveryUse(double leastShare,
                      const std::function<std::vector<Promise>(Op& launch, Value*, const Region&)>& promisesOf) {
  size_t uses = 0, tested = 0;
  auto claimOf = [&](const IndexKernel& kernel) {
    std::map<std::pair<const Op*, const Value*>, std::vector<Promise>> promises;
    for (const Op* user : collect(kernel.launch().region(), [](const Op&) { return true; }))
      for (Value* value : user->operands())
        if (isInteger(value->type()) && value->type() != Type::Bool && !value->isLiteral())
          promises[{user, value}] = promisesOf(kernel.launch(), value, user->parent());
    auto areKept = std::make_shared<bool>();
    auto watch = [&, promises, areKept](Enumeration& run) {
      *areKept = true;
      run.beforeOperation = [&, areKept, iterations = Promise::Iterations()](const Op& user) mutable {
        for (const Value* value : user.operands()) {
          auto found = promises.find({&user, value});
          if (found == promises.end()) continue;
          bool isTested = false;
          for (const Promise& promise : found->second) {
            if (!run.hostValue(promise.test)) continue;
            *areKept &= promise.holds(run, asSigned(run.bitsOf(value), value->type()), iterations);
            isTested = true;
          }
          ++uses, tested += isTested;
        }
        if (user.is(Opcode::Loop)) iterations[&user] = 0;
        if (user.is(Opcode::Yield)) ++iterations[user.parentOp()];
      };
    };
    return Claim{kernel.host().boolean(true), [areKept](const Enumeration&) { return *areKept; }, watch};
  };
  expectSound(0.5, claimOf, 200);
  EXPECT_GE(static_cast<double>(tested), leastShare * static_cast<double>(uses));
}

/// Limits that are tight for a small launch show an end that is off by one, which those of a type would not.
TEST(Enumerated, AnIntegerStaysWithinLimitsForUsualSizes) {
  expectOfEveryUse(0.5, [](Op& launch, Value* value, const Region& place) {
    LaunchTest test(launch, Bounds::Sizes::Usual);
    std::vector<Promise> promises;
    for (auto [least, most] : {std::pair{0, INT32_MAX}, {1, INT32_MAX}, {INT32_MIN, 255}, {-300, INT32_MAX}}) {
      test.assume(test.bounds().within(value, place, least, most));
      auto holds = [least, most](Enumeration&, int64_t number, const auto&) {
        return least <= number && number <= most;
      };
      promises.push_back({test.emit(), holds});
    }
    return promises;
  });
}

TEST(Enumerated, AnIntegerStaysInItsRange) {
  expectOfEveryUse(0.5, [](Op& launch, Value* value, const Region& place) {
    std::vector<Promise> promises;
    for (Bounds::Sizes sizes : {Bounds::Sizes::Any, Bounds::Sizes::Usual}) {
      LaunchTest test(launch, sizes);
      Range range = test.bounds().of(value, place);
      test.assume(range.conditions);
      const Value *low = test.emitInteger(range.low), *high = test.emitInteger(range.high);
      auto holds = [low, high](Enumeration& run, int64_t number, const auto&) {
        auto end = [&](const Value* value) { return static_cast<double>(integerOf(run, value)); };
        return end(low) <= static_cast<double>(number) && static_cast<double>(number) <= end(high);
      };
      promises.push_back({test.emit(), holds});
    }
    return promises;
  });
}

TEST(Enumerated, AnIntegerIsTheSumOfItsTerms) {
  expectOfEveryUse(0.5, [](Op& launch, Value* value, const Region& place) {
    RadixTest test(launch, guardedAt(place));
    auto holds = [terms = test.assumeTerms(value, place)](Enumeration& run, int64_t number, const auto& iterations) {
      auto numberOf = [&](const Value* atom) { return Wide{asSigned(run.bitsOf(atom), atom->type())}; };
      Wide sum = 0;
      for (const auto& [factor, sizes, digit] : terms) {
        Wide term = factor * (digit.loop ? iterations.at(digit.loop) : digit.value ? numberOf(digit.value) : 1);
        for (const Value* size : sizes) term *= numberOf(size);
        sum += term;
      }
      return sum == number;
    };
    return std::vector<Promise>{{test.emit(), holds}};
  });
}

}  // namespace
}  // namespace unweave::rewrite
