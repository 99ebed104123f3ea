// A byte has one owner if its address tells which thread touched it. An address such as
//
//   4 * (t * channels + channel),  with channel = blockIdx.x * blockDim.x + threadIdx.x, guarded by channel < channels
//
// is a number in a mixed radix: if each digit's stride exceeds the reach of all the finer ones, the address gives away
// every digit. Those are then read in the same way, until the coordinates of the thread are known, or are seen to have
// only one value. Strides and ranges depend on the arguments, so the outcome is a test for the host to run.
//
// All the accesses to the buffer are read together, position by position, so that they agree on the owner.
#include "rewrite/guards/Ownership.h"

#include <algorithm>
#include <numeric>

#include "analysis/memory/ProgramOrder.h"
#include "ir/Expr.h"
#include "ir/Memory.h"
#include "rewrite/guards/RadixTest.h"

namespace unweave::rewrite {

using namespace ir;
using analysis::Atom, analysis::Term;
using Ref = RadixTest::Ref;
using Terms = std::vector<Term>;

namespace {

/// Past this the test would cost more at every launch than it is likely to save.
constexpr size_t kMostAccesses = 64;
/// Accesses that lie fewer lanes apart are taken for a stencil, and not for the steps of an unrolled loop.
constexpr int64_t kLeastUnrolledStep = 8;

/// What each access has at one position of the radix: some digits, plus a constant.
struct Position {
  struct Content {
    std::vector<Atom> digits;
    int64_t offset = 0;
  };

  Term stride;
  std::vector<Content> contents;
};

/// The sum of the factors of the fixed terms that are multiples of these sizes.
int64_t fixedPart(const Terms& form, const Values& sizes) {
  int64_t sum = 0;
  for (const Term& term : form)
    if (!term.digit && term.sizes == sizes) sum += term.factor;
  return sum;
}

/// The stride at which every access has the same digit, if that counts the threads of a block or a warp. Otherwise 0.
int64_t strideOfLanes(const std::vector<Position>& positions) {
  for (const auto& [stride, contents] : positions) {
    const std::vector<Atom>& digits = contents.front().digits;
    if (!stride.sizes.empty() || stride.factor <= 0 || digits.size() != 1 || !digits[0].value) continue;
    const Op* thread = digits[0].value->definedBy(Opcode::ThreadIdx);
    auto division = analysis::divisionOf(digits[0].value);
    bool countsLanes = thread ? thread->attributes.axis == 0 : division && division->isRemainder;
    if (countsLanes && std::ranges::count(contents, digits, &Position::Content::digits) == std::ssize(contents))
      return stride.factor;
  }
  return 0;
}

int64_t gcdOf(const std::vector<int64_t>& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
}

/// In `x[lane + 32 * k]` with a constant k, that is a digit of its own. Takes its part out of the offsets, and returns
/// it.
std::vector<int64_t> takeUnrolledSteps(std::vector<int64_t>& offsets, int64_t strideOfLanes) {
  if (strideOfLanes == 0) return {};
  int64_t least = std::ranges::min(offsets);
  std::vector<int64_t> steps;
  steps.reserve(offsets.size());
  for (int64_t offset : offsets) steps.push_back((offset - least) / strideOfLanes * strideOfLanes);
  if (gcdOf(steps) / strideOfLanes < kLeastUnrolledStep) return {};
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] -= least + steps[i];
  return steps;
}

std::vector<Position> positionsOf(const std::vector<Terms>& forms, int64_t width) {
  std::vector<Position> positions;
  auto at = [&](int64_t factor, const Values& sizes) -> Position& {
    for (Position& position : positions)
      if (position.stride.factor == factor && position.stride.sizes == sizes) return position;
    return positions.emplace_back(Position{{factor, sizes}, std::vector<Position::Content>(forms.size())});
  };
  std::vector<Values> fixed;
  for (size_t i = 0; i < forms.size(); ++i) {
    for (const Term& term : forms[i]) {
      if (term.digit) at(term.factor, term.sizes).contents[i].digits.push_back(term.digit);
      if (!term.digit && std::ranges::count(fixed, term.sizes) == 0) fixed.push_back(term.sizes);
    }
  }
  // Fixed terms matter only as far as they differ between the accesses.
  for (const Values& sizes : fixed) {
    auto place = [&](const std::vector<int64_t>& offsets, int64_t grain) {
      if (gcdOf(offsets) == 0) return;
      int64_t unit = std::gcd(gcdOf(offsets), grain);
      for (size_t i = 0; i < forms.size(); ++i) at(unit, sizes).contents[i].offset += offsets[i] / unit;
    };
    std::vector<int64_t> excess;
    excess.reserve(forms.size());
    for (const Terms& form : forms) excess.push_back(fixedPart(form, sizes) - fixedPart(forms[0], sizes));
    if (sizes.empty()) place(takeUnrolledSteps(excess, strideOfLanes(positions)), 0);
    place(excess, sizes.empty() ? width : 0);
  }
  return positions;
}

std::unordered_set<const Value*> guardedValues(const std::vector<Op*>& accesses) {
  std::unordered_set<const Value*> guarded;
  for (const Op* access : accesses) guarded.merge(analysis::guardedAt(access->parent()));
  return guarded;
}

class Decoder {
 public:
  Decoder(Op& launch, std::vector<Op*> accesses)
      : launch_(launch), accesses_(std::move(accesses)), test_(launch, guardedValues(accesses_)) {}

  Ownership ownership() {
    Value* holds = decodeAddresses() && assumeOneThread() ? test_.emit() : never();
    if (holds == never()) return {never(), never()};
    Value* isExclusive = Builder(launch_).emit(Opcode::Specialize, {holds});
    auto anyPair = [](const Op&, const Op&) { return true; };
    return {isExclusive, areKeptApart(launch_.region(), anyPair) ? isExclusive : never()};
  }

  /// The accesses are those in `loop`.
  Value* neverReadBack(const Op& loop) {
    auto readsBack = [](const Op& first, const Op& second) { return first.stores() && second.loads(); };
    return decodeAddresses() && areKeptApart(loop.parent(), readsBack) ? test_.emit() : never();
  }

 private:
  Value* never() const { return launch_.function().boolean(false); }

  bool decodeAddresses() {
    if (accesses_.empty() || accesses_.size() > kMostAccesses) return false;
    Value* base = test_.indices().baseOf(accesses_.front()->operand(0));
    if (!test_.invariants().contains(base)) return false;
    std::vector<Terms> addresses;
    int64_t width = 0;
    for (const Op* access : accesses_) {
      if (test_.indices().baseOf(access->operand(0)) != base) return false;
      addresses.push_back(test_.assumeTerms(access->operand(0), access->parent()));
      width = std::max<int64_t>(width, byteSize(accessedType(*access)));
    }
    decode(addresses, width);
    return true;
  }

  const Region& placeOf(size_t access) const { return accesses_[access]->parent(); }
  bool isKnown(Atom digit) const { return std::ranges::count(known_, digit) != 0; }
  Position inEveryAccess(Atom digit) const { return {{}, std::vector(accesses_.size(), Position::Content{{digit}})}; }

  /// The accesses, which have one form each, agree on the value of their forms.
  void decode(const std::vector<Terms>& forms, int64_t width) {
    std::vector<Position> positions = positionsOf(forms, width);
    std::vector<RadixTest::Position> radix;
    radix.reserve(positions.size());
    for (const Position& position : positions)
      radix.push_back({test_.strideOf(position.stride, launch_.region()), spanOf(position)});
    test_.assumeSeparable(width, std::move(radix));
    for (const Position& position : positions) learn(position);
    std::ranges::move(positions, std::back_inserter(positions_));
  }

  Ref spanOf(const Position& position) {
    analysis::Formulas& f = test_.formulas();
    Ref low = nullptr, high = nullptr;
    for (size_t i = 0; i < accesses_.size(); ++i) {
      Terms sum = {{position.contents[i].offset}};
      for (Atom digit : position.contents[i].digits) sum.push_back({.digit = digit});
      analysis::Range range = test_.assumeRange(sum, placeOf(i));
      low = low ? f.min(low, range.low) : range.low;
      high = high ? f.max(high, range.high) : range.high;
    }
    return f.max(f.subtract(high, low), f.constant(0));
  }

  void learn(const Position& position) {
    const Position::Content& first = position.contents.front();
    if (std::ranges::any_of(position.contents, [](const auto& content) { return content.digits.size() != 1; })) return;
    bool isShared = std::ranges::all_of(position.contents, [&](const auto& content) {
      return content.digits == first.digits && content.offset == first.offset;
    });
    if (isShared) remember(first.digits[0]);

    std::vector<Terms> forms;
    bool isOpened = false;
    for (size_t i = 0; i < accesses_.size(); ++i) {
      Atom digit = position.contents[i].digits[0];
      Terms& form =
          forms.emplace_back(digit.value ? test_.assumeTerms(digit.value, placeOf(i)) : Terms{{1, {}, digit}});
      isOpened |= form.size() != 1 || form[0].digit != digit;
      form.push_back({position.contents[i].offset});
    }
    if (isOpened) decode(forms, 1);
  }

  /// A quotient and its remainder give the dividend.
  void remember(Atom digit) {
    if (isKnown(digit)) return;
    known_.push_back(digit);
    auto division = digit.value ? test_.invariants().divisionOf(digit.value) : std::nullopt;
    if (!division) return;
    for (analysis::Division other : std::vector(divisions_)) {
      auto [quotient, remainder] = division->isRemainder ? std::pair(other, *division) : std::pair(*division, other);
      auto areTwins = [&](const Op* access) { return test_.assumeTwins(quotient, remainder, access->parent()); };
      if (std::ranges::all_of(accesses_, areTwins)) learn(inEveryAccess({quotient.dividend}));
    }
    divisions_.push_back(*division);
  }

  /// Under `if (lane == 0)` the lane is known without the address, which need only give the warp.
  void rememberPinnedRemainders() {
    for (const analysis::Guard& guard : analysis::guardsAround(placeOf(0))) {
      auto division = test_.invariants().divisionOf(guard.value);
      if (divisions_.empty() || !division || !division->isRemainder || isKnown({guard.value})) continue;
      if (guard.limit->isConstant() && spanOf(inEveryAccess({guard.value}))->most <= 0) remember({guard.value});
    }
  }

  /// Assumes that the coordinates that stayed unknown have only one value. Returns false if all did.
  bool assumeOneThread() {
    rememberPinnedRemainders();
    bool isAnyKnown = false;
    for (Opcode opcode : {Opcode::ThreadIdx, Opcode::BlockIdx}) {
      for (unsigned axis = 0; axis < 3; ++axis) {
        auto uses =
            collect(launch_.region(), [&](const Op& op) { return op.is(opcode) && op.attributes.axis == axis; });
        Atom coordinate{uses.empty() ? Builder::atStart(launch_.region()).coordinate(opcode, axis) : uses[0]->result()};
        if (std::ranges::any_of(uses, [&](const Op* use) { return isKnown({use->result()}); })) {
          isAnyKnown = true;
        } else {
          test_.assumeAtMost(spanOf(inEveryAccess(coordinate)), test_.formulas().constant(0));
        }
      }
    }
    return isAnyKnown;
  }

  /// Whether the address gives away the iteration of every loop in `scope`, and tells apart the pairs that matter.
  bool areKeptApart(const Region& scope, bool (*matters)(const Op& first, const Op& second)) const {
    for (size_t i = 0; i < accesses_.size(); ++i) {
      for (Op* outer = accesses_[i]->parentOp(); outer != scope.parentOp(); outer = outer->parentOp())
        if (outer->is(Opcode::Loop) && !isKnown({.loop = outer})) return false;
      for (size_t j = 0; j < i; ++j) {
        auto tellsApart = [&](const Position& position) {
          const Position::Content &a = position.contents[i], &b = position.contents[j];
          return a.digits.empty() && b.digits.empty() && a.offset != b.offset;
        };
        if (matters(*accesses_[j], *accesses_[i]) && !analysis::areInOppositeBranches(*accesses_[i], *accesses_[j]) &&
            std::ranges::none_of(positions_, tellsApart))
          return false;
      }
    }
    return true;
  }

  Op& launch_;
  std::vector<Op*> accesses_;
  RadixTest test_;
  std::vector<Position> positions_;            ///< Of the address, and of the digits that were opened.
  std::vector<Atom> known_;                    ///< What two accesses to one byte must agree on.
  std::vector<analysis::Division> divisions_;  ///< Those among them.
};

}  // namespace

std::vector<Op*> accessesTo(const Value* buffer, const Region& region, const analysis::PointsTo& pointsTo) {
  return collect(region, [&](const Op& op) {
    if (!op.isAccess()) return false;
    const analysis::PointsToSet& address = pointsTo.of(op.operand(0));
    return address.isUnknown || address.contains(buffer);
  });
}

std::optional<Span> emitSpan(Op& launch, const Value* base, const std::vector<Op*>& accesses) {
  RadixTest test(launch, guardedValues(accesses));
  analysis::Formulas& f = test.formulas();
  Ref low = f.constant(0), high = low;
  for (const Op* access : accesses) {
    if (test.indices().baseOf(access->operand(0)) != base) return std::nullopt;
    analysis::Range starts = test.assumeRange(test.assumeTerms(access->operand(0), access->parent()), access->parent());
    Ref end = f.add(starts.high, byteSize(accessedType(*access)));
    low = access == accesses.front() ? starts.low : f.min(low, starts.low);
    high = access == accesses.front() ? end : f.max(high, end);
  }
  // Any other bound may be far too wide, or its test fail for a launch that is right.
  if (!test.bounds().areQuasiAffine()) return std::nullopt;
  // An address wraps too.
  test.assumeAtMost(f.constant(-analysis::kLargestExact), low);
  test.assumeAtMost(high, f.constant(analysis::kLargestExact));
  return Span{test.emitInteger(low), test.emitInteger(high), test.emit()};
}

std::optional<Reach> emitReach(Op& launch, const Value* buffer, const analysis::PointsTo& pointsTo) {
  std::optional<Span> span = emitSpan(launch, buffer, accessesTo(buffer, launch.region(), pointsTo));
  if (!span) return std::nullopt;
  Builder host(launch);
  Expr before = -Expr(host, span->begin).apply(Opcode::SMin, 0);
  return Reach{before, before + before.with(span->end).apply(Opcode::SMax, 0), span->isValid};
}

Ownership emitOwnershipTests(Op& launch, const Value* buffer, const analysis::PointsTo& pointsTo) {
  return emitOwnershipTests(launch, accessesTo(buffer, launch.region(), pointsTo));
}

Ownership emitOwnershipTests(Op& launch, std::vector<Op*> accesses) {
  return Decoder(launch, std::move(accesses)).ownership();
}

Value* emitNeverReadBackTest(Op& launch, const Op& loop, const Value* buffer, const analysis::PointsTo& pointsTo) {
  return Decoder(launch, accessesTo(buffer, loop.region(), pointsTo)).neverReadBack(loop);
}

}  // namespace unweave::rewrite
