// As in Ownership.cpp, an address is read as a number in a mixed radix. It takes every value in its range if the radix
// leaves no gaps, every digit takes every value in its own range, and the digits vary independently. That holds if they
// come from different coordinates and loops, and if the only conditions on the way are limits on single digits.
//
// The accesses of an unrolled loop count as one, whose step is one more digit. If each has its guard, as in
//
//   if (lane < n) x[lane];   if (lane + 32 < n) x[lane + 32];   ...
//
// the guarded indices together are that digit.
#include "rewrite/guards/Coverage.h"

#include <algorithm>

#include "ir/Expr.h"
#include "ir/Memory.h"
#include "rewrite/guards/RadixTest.h"

namespace unweave::rewrite {

using namespace ir;
using analysis::Atom, analysis::IndexExpr, analysis::Range;
using Ref = RadixTest::Ref;

namespace {

bool alwaysPassesOne(const Region& region, const std::vector<Op*>& accesses) {
  return std::ranges::any_of(region.ops(), [&](const Op* op) {
    if (!op->is(Opcode::If)) return std::ranges::count(accesses, op) != 0;
    return alwaysPassesOne(op->region(0), accesses) && alwaysPassesOne(op->region(1), accesses);
  });
}

const Region& regionAround(const std::vector<Op*>& accesses) {
  const Region* region = &accesses.front()->parent();
  for (const Op* access : accesses)
    while (!region->encloses(&access->parent())) region = &region->parentOp()->parent();
  return *region;
}

/// The region in which the accesses, or the guards of their steps, stand.
const Region& placeOf(const std::vector<Op*>& accesses) {
  const Region& around = regionAround(accesses);
  auto beside = std::ranges::count(accesses, &around, [](const Op* access) { return &access->parent(); });
  // An unrolled loop with a `break` has each step inside the one before.
  bool isNested = beside != 0 && beside != std::ssize(accesses) && around.parentOp()->is(Opcode::If);
  return isNested ? around.parentOp()->parent() : around;
}

/// Neighbours in one region, like the fields of a struct.
struct Piece {
  const Region* place;
  IndexExpr start;
  int64_t width;
};

/// The difference between each of several expressions and the one before it, if that is always the same.
std::optional<IndexExpr> stepOf(const std::vector<IndexExpr>& series) {
  IndexExpr step = series[1] - series[0];
  for (size_t i = 2; i < series.size(); ++i)
    if (series[i] - series[i - 1] != step) return std::nullopt;
  return step;
}

class CoverageProof {
 public:
  CoverageProof(Op& launch, const Region& place)
      : launch_(launch), place_(place), test_(launch, analysis::guardedAt(place)), f_(test_.formulas()) {}

  /// Returns the bytes that are touched, from the first to just past the last, unless the test can never hold.
  std::optional<Range> assumeCovered(const Value* base, const std::vector<Op*>& accesses) {
    std::vector<Piece> pieces = piecesOf(base, accesses);
    if (pieces.empty()) return std::nullopt;
    std::optional<Range> starts = assumeGapless(pieces);
    if (!starts || !assumeEveryPair() || !assumeAlwaysReached()) return std::nullopt;
    // The digits' ranges must be those of the rules that this proof knows.
    if (!test_.bounds().areQuasiAffine()) return std::nullopt;
    // Formulas take it for granted that some thread runs.
    Builder host(launch_);
    for (unsigned i = 0; i < launch_operand::SharedBytes; ++i) test_.assume(Expr(host, launch_.operand(i)) > 0);
    return Range{starts->low, f_.add(starts->high, static_cast<double>(pieces[0].width))};
  }

  RadixTest& test() { return test_; }

 private:
  bool isDigit(Atom digit) const { return std::ranges::count(digits_, digit) != 0; }
  bool isInvariant(const Value* value) const { return test_.invariants().contains(value); }

  /// A digit that takes every value in its range, and that stands for the steps of an unrolled loop.
  struct Steps {
    Ref stride;
    Range range;
  };

  /// From the lowest up, and all of one width. Otherwise there are none.
  std::vector<Piece> piecesOf(const Value* base, const std::vector<Op*>& accesses) {
    std::vector<Piece> fields;
    for (const Op* access : accesses) {
      if (test_.indices().baseOf(access->operand(0)) != base) return {};
      test_.assumeTerms(access->operand(0), access->parent());
      fields.push_back({&access->parent(), test_.indices().of(access->operand(0)), byteSize(accessedType(*access))});
    }
    auto isLikeFirst = [&](const Piece& field) {
      return field.start == fields[0].start && field.width == fields[0].width;
    };
    if (std::ranges::all_of(fields, isLikeFirst)) {
      bool isOnce = fields.size() == 1 || std::ranges::count(fields, &place_, &Piece::place) == 0;
      fields[0].place = &place_;
      return isOnce && alwaysPassesOne(place_, accesses) ? std::vector{fields[0]} : std::vector<Piece>{};
    }

    // Sizes are taken to be positive and large, which is only a guess at the order.
    std::ranges::sort(fields, {}, [](const Piece& field) {
      double multiples = 0;
      for (const auto& [monomial, factor] : field.start.terms()) multiples += monomial.empty() ? 0 : double(factor);
      return std::pair(multiples, field.start.factorOf({}));
    });
    std::vector<Piece> pieces;
    for (const Piece& field : fields) {
      if (!pieces.empty() && pieces.back().place == field.place &&
          pieces.back().start + pieces.back().width == field.start) {
        pieces.back().width += field.width;
      } else {
        pieces.push_back(field);
      }
    }
    return std::ranges::count(pieces, pieces[0].width, &Piece::width) == std::ssize(pieces) ? pieces
                                                                                            : std::vector<Piece>{};
  }

  /// Returns the range of the pieces' starts.
  std::optional<Range> assumeGapless(const std::vector<Piece>& pieces) {
    std::vector<IndexExpr> starts;
    starts.reserve(pieces.size());
    for (const Piece& piece : pieces) starts.push_back(piece.start);
    if (std::ranges::count(pieces, &place_, &Piece::place) == std::ssize(pieces))
      return assumeGapless(starts, pieces[0].width);

    std::vector<IndexExpr> indices;
    std::optional<analysis::Guard> guard = limitOfSteps(pieces, indices);
    if (!guard) return std::nullopt;
    std::optional<Range> range = assumeGapless(indices, 1);
    std::optional<IndexExpr> bytes = stepOf(starts);
    if (!range || !bytes) return std::nullopt;
    IndexExpr step = *stepOf(indices);
    auto [monomial, factor] = *step.terms().begin();
    int64_t scale = bytes->factorOf(monomial) / factor;
    if (scale <= 0 || step * scale != *bytes) return std::nullopt;
    if (!guard->isSigned) test_.assumeAtMost(f_.constant(0), range->low);
    range->high = f_.min(range->high, f_.add(test_.assumeRange(guard->limit, place_).low, guard->isStrict ? -1 : 0));
    test_.assumeAtMost(range->low, range->high);
    return assumeGapless(test_.indices().termsOf(starts[0] - indices[0] * scale), pieces[0].width, nullptr,
                         Steps{f_.constant(static_cast<double>(scale)), *range});
  }

  /// The first piece's guard, if each has one with the same limit. Lists the indices that they limit.
  std::optional<analysis::Guard> limitOfSteps(const std::vector<Piece>& pieces, std::vector<IndexExpr>& indices) {
    std::optional<analysis::Guard> first;
    std::vector<const Region*> passed = {&place_};
    for (const Piece& piece : pieces) {
      const Op& branch = *piece.place->parentOp();
      if (piece.place == &place_ || !branch.is(Opcode::If) || std::ranges::count(passed, &branch.parent()) == 0)
        return std::nullopt;
      passed.push_back(piece.place);
      std::optional<analysis::Guard> guard = analysis::orderIn(branch.operand(0), piece.place == &branch.region(0));
      if (!first) first = guard;
      if (!guard || !isInvariant(guard->limit) || guard->limit != first->limit || guard->isStrict != first->isStrict ||
          guard->isSigned != first->isSigned)
        return std::nullopt;
      test_.assumeTerms(guard->value, place_);
      indices.push_back(test_.indices().of(guard->value));
    }
    return pieces.size() > 1 ? first : std::nullopt;
  }

  /// Returns the range of some expressions that rise by a size from each to the next.
  std::optional<Range> assumeGapless(const std::vector<IndexExpr>& series, int64_t width) {
    std::vector<analysis::Term> terms = test_.indices().termsOf(series[0]);
    if (series.size() == 1) return assumeGapless(terms, width, nullptr, std::nullopt);
    std::optional<IndexExpr> step = stepOf(series);
    std::vector<analysis::Term> stride = step ? test_.indices().termsOf(*step) : std::vector<analysis::Term>{};
    if (stride.size() != 1 || stride[0].digit) return std::nullopt;
    Steps steps{test_.strideOf(stride[0], place_),
                {f_.constant(0), f_.constant(static_cast<double>(series.size() - 1))}};
    test_.assumeAtMost(f_.constant(1), steps.stride);
    return assumeGapless(terms, width, nullptr, steps);
  }

  /// Returns the range of the sum of the terms and the steps, which goes up by `width`. The terms are those of
  /// `source`, unless that is null.
  std::optional<Range> assumeGapless(const std::vector<analysis::Term>& terms, int64_t width, const Value* source,
                                     const std::optional<Steps>& steps) {
    std::vector<RadixTest::Position> radix;
    for (const analysis::Term& term : terms) {
      if (term.digit && !assumeEveryValue(term.digit, source)) return std::nullopt;
      Range digit = test_.assumeRange(term.digit, place_);
      test_.assumeAtMost(digit.low, digit.high);
      radix.push_back({test_.strideOf(term, place_), f_.subtract(digit.high, digit.low)});
    }
    Range range = test_.assumeRange(terms, place_);
    if (steps) {
      radix.push_back({steps->stride, f_.subtract(steps->range.high, steps->range.low)});
      range.low = f_.add(range.low, f_.multiply(steps->stride, steps->range.low));
      range.high = f_.add(range.high, f_.multiply(steps->stride, steps->range.high));
    }
    Ref count = f_.constant(static_cast<double>(width));
    for (const RadixTest::Position& position : radix) count = f_.multiply(count, f_.add(position.span, 1));
    test_.assumeSeparable(width, std::move(radix));
    test_.assumeEqual(f_.add(f_.subtract(range.high, range.low), static_cast<double>(width)), count);
    return range;
  }

  /// `source` is the value that has this digit.
  bool assumeEveryValue(Atom digit, const Value* source) {
    if (isDigit(digit)) return false;
    digits_.push_back(digit);
    if (digit.loop) {
      // How long a loop runs may depend on where its counter starts, which only the counter's own range allows for.
      auto limit = analysis::limitOf(*digit.loop);
      return limit && limit->isOnlyExit && isInvariant(limit->limit) &&
             (limit->counter.carried.argument() == source || isInvariant(limit->counter.carried.initial()));
    }
    if (digit.value->definedBy(Opcode::ThreadIdx) || digit.value->definedBy(Opcode::BlockIdx)) return true;
    if (auto division = test_.invariants().divisionOf(digit.value)) {
      (division->isRemainder ? remainders_ : quotients_).push_back(*division);
      return true;
    }
    std::optional<Range> reached = assumeGapless(test_.assumeTerms(digit.value, place_), 1, digit.value, std::nullopt);
    if (!reached) return false;
    Range claimed = test_.assumeRange(digit, place_);
    test_.assumeAtMost(reached->low, claimed.low);
    test_.assumeAtMost(claimed.high, reached->high);
    return true;
  }

  /// A quotient and its remainder vary independently if the dividend runs through whole multiples of the divisor.
  /// Either one alone would take each of its values several times.
  bool assumeEveryPair() {
    while (!quotients_.empty()) {
      analysis::Division quotient = quotients_.back();
      quotients_.pop_back();
      auto isTwin = [&](const analysis::Division& remainder) { return test_.assumeTwins(quotient, remainder, place_); };
      if (std::erase_if(remainders_, isTwin) != 1 || !assumeEveryValue({quotient.dividend}, nullptr)) return false;
      Range dividend = test_.assumeRange(quotient.dividend, place_);
      test_.assumeEqual(dividend.low, f_.constant(0));
      test_.assumeMultiple(f_.add(dividend.high, 1), test_.assumeRange(quotient.divisor, place_).low);
    }
    return remainders_.empty();
  }

  bool assumeAlwaysReached() {
    for (const Region* region = &place_; region != &launch_.region(); region = &region->parentOp()->parent()) {
      Op& outer = *region->parentOp();
      if (outer.is(Opcode::Loop) && !isDigit({.loop = &outer})) return false;
      if (!assumeOnlyLimits(outer.operand(0), region == &outer.region(0))) return false;
    }
    return true;
  }

  /// Whether the condition only limits single digits, and if so assumes that it has this truth throughout their ranges.
  bool assumeOnlyLimits(Value* condition, bool truth) {
    if (isInvariant(condition)) {
      Value* onHost = test_.onHost(condition);
      test_.assume(truth ? onHost : Builder(launch_).emit(Opcode::Not, {onHost}));
      return true;
    }
    const Op* op = condition->op();
    if (!op) return false;
    if (op->is(Opcode::Not)) return assumeOnlyLimits(op->operand(0), !truth);
    if (op->is(truth ? Opcode::And : Opcode::Or))
      return assumeOnlyLimits(op->operand(0), truth) && assumeOnlyLimits(op->operand(1), truth);
    std::optional<analysis::Guard> order = analysis::orderIn(condition, truth);
    if (!order) return false;

    auto [smaller, larger, isUpper, isStrict, isSigned] = *order;
    bool isWidened = !isInvariant(smaller) && !isDigit({smaller}) &&
                     (smaller->definedBy(Opcode::SExt) || smaller->definedBy(Opcode::ZExt));
    if (isWidened) smaller = smaller->op()->operand(0);
    if (isInvariant(smaller) ? !isDigit({larger}) || !isSigned : !isDigit({smaller}) || !isInvariant(larger))
      return false;
    Range below = test_.assumeRange(smaller, place_);
    if (isWidened || !isSigned) test_.assumeAtMost(f_.constant(0), below.low);
    test_.assumeAtMost(f_.add(below.high, isStrict), test_.assumeRange(larger, place_).low);
    return true;
  }

  Op& launch_;
  const Region& place_;
  RadixTest test_;
  analysis::Formulas& f_;
  std::vector<Atom> digits_;
  std::vector<analysis::Division> quotients_, remainders_;  ///< Digits whose twins are yet to be found.
};

}  // namespace

Value* emitCoverageTest(Op& launch, Value* buffer, const std::vector<Op*>& accesses) {
  CoverageProof proof(launch, placeOf(accesses));
  std::optional<Range> bytes = proof.assumeCovered(buffer, accesses);
  Builder host(launch);
  if (!bytes) return host.boolean(false);
  RadixTest& test = proof.test();
  test.assumeEqual(bytes->low, test.formulas().constant(0));
  test.assumeEqual(bytes->high, test.formulas().size(host.emit(Opcode::Extent, {buffer}), {0, INT64_MAX}));
  return test.emit();
}

std::optional<Span> emitCoveredSpan(Op& launch, const Value* base, const std::vector<Op*>& stores) {
  CoverageProof proof(launch, placeOf(stores));
  std::optional<Range> bytes = proof.assumeCovered(base, stores);
  if (!bytes) return std::nullopt;
  RadixTest& test = proof.test();
  return Span{test.emitInteger(bytes->low), test.emitInteger(bytes->high), test.emit()};
}

}  // namespace unweave::rewrite
