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

#include "ir/Memory.h"
#include "rewrite/guards/LaunchBounds.h"

namespace unweave::rewrite {

using namespace ir;

namespace {

/// Past this the test would cost more at every launch than it is likely to save.
constexpr size_t kMostAccesses = 64;

bool haveSameInvariants(const analysis::Term& a, const analysis::Term& b) {
  return std::ranges::is_permutation(a.invariants, b.invariants);
}

/// What each access has at one position of the radix: some digits, plus a constant.
struct Position {
  struct Content {
    std::vector<analysis::Digit> digits;
    int64_t offset = 0;
  };

  analysis::Term stride;
  std::vector<Content> contents;
};

/// The sum of the factors of the fixed terms that are multiples of the same invariants as `like`.
int64_t fixedPart(const analysis::LinearForm& form, const analysis::Term& like) {
  int64_t sum = 0;
  for (const analysis::Term& term : form.terms)
    if (!term.digit && haveSameInvariants(term, like)) sum += term.factor;
  return sum;
}

std::vector<Position> positionsOf(const std::vector<analysis::LinearForm>& forms, int64_t width) {
  std::vector<Position> positions;
  auto at = [&](int64_t factor, const analysis::Term& like) -> Position& {
    for (Position& position : positions)
      if (position.stride.factor == factor && haveSameInvariants(position.stride, like)) return position;
    return positions.emplace_back(
        Position{{factor, like.invariants, {}}, std::vector<Position::Content>(forms.size())});
  };
  std::vector<const analysis::Term*> fixed;
  for (size_t i = 0; i < forms.size(); ++i) {
    for (const analysis::Term& term : forms[i].terms) {
      if (term.digit) {
        at(term.factor, term).contents[i].digits.push_back(term.digit);
      } else if (std::ranges::none_of(fixed,
                                      [&](const analysis::Term* seen) { return haveSameInvariants(*seen, term); })) {
        fixed.push_back(&term);
      }
    }
  }
  // Fixed terms matter only as far as they differ between the accesses.
  for (const analysis::Term* like : fixed) {
    auto excess = [&](size_t i) { return fixedPart(forms[i], *like) - fixedPart(forms[0], *like); };
    int64_t unit = 0;
    for (size_t i = 0; i < forms.size(); ++i) unit = std::gcd(unit, excess(i));
    if (unit == 0) continue;
    if (like->invariants.empty()) unit = std::gcd(unit, width);
    for (size_t i = 0; i < forms.size(); ++i) at(unit, *like).contents[i].offset = excess(i) / unit;
  }
  return positions;
}

std::unordered_set<const Value*> guardedValues(const std::vector<Op*>& accesses) {
  std::unordered_set<const Value*> guarded;
  for (const Op* access : accesses) guarded.merge(analysis::guardedAt(access->parent()));
  return guarded;
}

bool areInOppositeBranches(const Op& a, const Op& b) {
  for (const Op* inner = &a; inner->parentOp(); inner = inner->parentOp()) {
    const Op& outer = *inner->parentOp();
    if (outer.is(Opcode::If) && outer.region(&inner->parent() == &outer.region(0)).encloses(&b.parent())) return true;
  }
  return false;
}

class Decoder {
 public:
  Decoder(Op& launch, std::vector<Op*> accesses)
      : launch_(launch),
        accesses_(std::move(accesses)),
        linearizer_(launch, guardedValues(accesses_)),
        bounds_(launch, linearizer_) {}

  Ownership ownership() {
    auto positions = decodeAddresses();
    if (!positions || !assumeOneThread()) return {never(), never()};
    Value* isExclusive = Builder(launch_).emit(Opcode::Specialize, {bounds_.assumptions()});
    auto anyPair = [](const Op&, const Op&) { return true; };
    return {isExclusive, areKeptApart(*positions, launch_.region(), anyPair) ? isExclusive : never()};
  }

  /// The accesses are those in `loop`.
  Value* neverReadBack(const Op& loop) {
    auto positions = decodeAddresses();
    auto readsBack = [](const Op& first, const Op& second) { return first.stores() && second.loads(); };
    return positions && areKeptApart(*positions, loop.parent(), readsBack) ? bounds_.assumptions() : never();
  }

 private:
  Value* never() const { return launch_.function().boolean(false); }

  std::optional<std::vector<Position>> decodeAddresses() {
    if (accesses_.empty() || accesses_.size() > kMostAccesses) return std::nullopt;
    std::vector<analysis::LinearForm> addresses;
    int64_t width = 0;
    for (const Op* access : accesses_) {
      addresses.push_back(linearizer_.expand(access->operand(0)));
      width = std::max<int64_t>(width, byteSize(accessedType(*access)));
      Value* base = addresses.back().base;
      if (base != addresses.front().base || !linearizer_.isInvariant(base)) return std::nullopt;
    }
    decode(addresses, width);
    return positionsOf(addresses, width);
  }

  const Region& placeOf(size_t access) const { return accesses_[access]->parent(); }
  bool isKnown(analysis::Digit digit) const { return std::ranges::count(known_, digit) != 0; }

  /// The accesses, which have one form each, agree on the value of their forms.
  void decode(const std::vector<analysis::LinearForm>& forms, int64_t width) {
    std::vector<Position> positions = positionsOf(forms, width);
    Values radix = {bounds_.number(static_cast<double>(width))};
    for (size_t i = 0; i < forms.size(); ++i) bounds_.assumeNoWrap(forms[i], placeOf(i));
    for (const Position& position : positions) {
      radix.push_back(bounds_.coefficient(position.stride));
      radix.push_back(spanOf(position));
    }
    bounds_.assume(Builder(launch_).emit(Opcode::Separable, radix));
    for (const Position& position : positions) learn(position);
  }

  Expr spanOf(const Position& position) {
    std::optional<LaunchBounds::Interval> all;
    for (size_t i = 0; i < accesses_.size(); ++i) {
      Expr low = bounds_.number(static_cast<double>(position.contents[i].offset)), high = low;
      for (analysis::Digit digit : position.contents[i].digits) {
        LaunchBounds::Interval interval = bounds_.of(digit, placeOf(i));
        low = low + interval.low;
        high = high + interval.high;
      }
      all = {all ? low.apply(Opcode::FMin, all->low) : low, all ? high.apply(Opcode::FMax, all->high) : high};
    }
    return (all->high - all->low).apply(Opcode::FMax, 0);
  }

  void learn(const Position& position) {
    const Position::Content& first = position.contents.front();
    if (std::ranges::any_of(position.contents, [](const auto& content) { return content.digits.size() != 1; })) return;
    bool isShared = std::ranges::all_of(position.contents, [&](const auto& content) {
      return content.digits == first.digits && content.offset == first.offset;
    });
    if (isShared) remember(first.digits[0]);

    std::vector<analysis::LinearForm> forms;
    bool isOpened = false;
    for (const Position::Content& content : position.contents) {
      analysis::Digit digit = content.digits[0];
      analysis::LinearForm& form =
          forms.emplace_back(digit.value ? linearizer_.expand(digit.value) : analysis::LinearForm{{{1, {}, digit}}});
      isOpened |= form.terms.size() != 1 || form.terms[0].digit != digit;
      form.terms.push_back({content.offset, {}, {}});
    }
    if (isOpened) decode(forms, 1);
  }

  /// A quotient and its remainder give the dividend.
  void remember(analysis::Digit digit) {
    if (isKnown(digit)) return;
    known_.push_back(digit);
    auto division = digit.value ? analysis::divisionOf(digit.value, linearizer_) : std::nullopt;
    if (!division) return;
    for (analysis::Division other : std::vector(divisions_)) {
      auto [quotient, remainder] = division->isRemainder ? std::pair(other, *division) : std::pair(*division, other);
      if (bounds_.assumeTwins(quotient, remainder))
        learn({{}, std::vector(accesses_.size(), Position::Content{{{quotient.dividend}}})});
    }
    divisions_.push_back(*division);
  }

  /// Assumes that the coordinates that stayed unknown have only one value. Returns false if all did.
  bool assumeOneThread() {
    bool isAnyKnown = false;
    for (Opcode opcode : {Opcode::ThreadIdx, Opcode::BlockIdx}) {
      for (unsigned axis = 0; axis < 3; ++axis) {
        auto uses =
            collect(launch_.region(), [&](const Op& op) { return op.is(opcode) && op.attributes.axis == axis; });
        analysis::Digit coordinate{uses.empty() ? Builder::atStart(launch_.region()).coordinate(opcode, axis)
                                                : uses[0]->result()};
        if (isKnown(coordinate)) {
          isAnyKnown = true;
        } else {
          bounds_.assume(spanOf({{}, std::vector(accesses_.size(), Position::Content{{coordinate}})}).equals(0));
        }
      }
    }
    return isAnyKnown;
  }

  /// Whether the address gives away the iteration of every loop in `scope`, and tells apart the pairs that matter.
  bool areKeptApart(const std::vector<Position>& positions, const Region& scope,
                    bool (*matters)(const Op& first, const Op& second)) const {
    for (size_t i = 0; i < accesses_.size(); ++i) {
      for (Op* outer = accesses_[i]->parentOp(); outer != scope.parentOp(); outer = outer->parentOp())
        if (outer->is(Opcode::Loop) && !isKnown({.loop = outer})) return false;
      for (size_t j = 0; j < i; ++j) {
        auto tellsApart = [&](const Position& position) {
          const Position::Content &a = position.contents[i], &b = position.contents[j];
          return a.digits.empty() && b.digits.empty() && a.offset != b.offset;
        };
        if (matters(*accesses_[j], *accesses_[i]) && !areInOppositeBranches(*accesses_[i], *accesses_[j]) &&
            std::ranges::none_of(positions, tellsApart))
          return false;
      }
    }
    return true;
  }

  Op& launch_;
  std::vector<Op*> accesses_;
  analysis::Linearizer linearizer_;
  LaunchBounds bounds_;
  std::vector<analysis::Digit> known_;         ///< What two accesses to one byte must agree on.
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
  analysis::Linearizer linearizer(launch, guardedValues(accesses));
  LaunchBounds bounds(launch, linearizer);
  Expr low = bounds.number(0), high = low;
  for (const Op* access : accesses) {
    analysis::LinearForm address = linearizer.expand(access->operand(0));
    if (address.base != base) return std::nullopt;
    LaunchBounds::Interval offsets = bounds.ofSum(address, access->parent());
    low = access == accesses.front() ? offsets.low : low.apply(Opcode::FMin, offsets.low);
    high = high.apply(Opcode::FMax, offsets.high + byteSize(accessedType(*access)));
  }
  if (!bounds.areInformative()) return std::nullopt;
  return Span{low.cast(Opcode::FToS, Type::I64), high.cast(Opcode::FToS, Type::I64), bounds.assumptions()};
}

std::optional<Reach> emitReach(Op& launch, const Value* buffer, const analysis::PointsTo& pointsTo) {
  std::optional<Span> span = emitSpan(launch, buffer, accessesTo(buffer, launch.region(), pointsTo));
  if (!span) return std::nullopt;
  Builder host(launch);
  Expr before = -Expr(host, span->begin).apply(Opcode::SMin, 0);
  return Reach{before, before + before.with(span->end), span->isValid};
}

Ownership emitOwnershipTests(Op& launch, const Value* buffer, const analysis::PointsTo& pointsTo) {
  return Decoder(launch, accessesTo(buffer, launch.region(), pointsTo)).ownership();
}

Value* emitNeverReadBackTest(Op& launch, const Op& loop, const Value* buffer, const analysis::PointsTo& pointsTo) {
  return Decoder(launch, accessesTo(buffer, loop.region(), pointsTo)).neverReadBack(loop);
}

}  // namespace unweave::rewrite
