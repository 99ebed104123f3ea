// As in Ownership.cpp, an address is read as a number in a mixed radix. It takes every value in its range if the radix
// leaves no gaps, every digit takes every value in its own range, and the digits vary independently. That holds if they
// come from different coordinates and loops, and if the only conditions on the way are limits on single digits.
#include "rewrite/guards/Coverage.h"

#include <algorithm>

#include "ir/Expr.h"
#include "ir/Memory.h"
#include "rewrite/guards/RadixTest.h"

namespace unweave::rewrite {

using namespace ir;
using analysis::Atom, analysis::Range;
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

class CoverageProof {
 public:
  CoverageProof(Op& launch, const Region& place)
      : launch_(launch), place_(place), test_(launch, analysis::guardedAt(place)), f_(test_.formulas()) {}

  /// Returns the bytes that are touched, from the first to just past the last, unless the test can never hold.
  std::optional<Range> assumeCovered(const Value* base, const std::vector<Op*>& accesses) {
    // The accesses must be neighbours, like the fields of a struct, and then count as one.
    Value* address = accesses.front()->operand(0);
    if (test_.indices().baseOf(address) != base) return std::nullopt;
    std::vector<std::pair<int64_t, int64_t>> fields;
    for (const Op* access : accesses) {
      auto offset = (test_.indices().of(access->operand(0)) - test_.indices().of(address)).asConstant();
      if (!offset) return std::nullopt;
      fields.emplace_back(*offset, byteSize(accessedType(*access)));
      test_.assumeTerms(access->operand(0), place_);
    }
    std::ranges::sort(fields);
    if (std::ranges::any_of(accesses, [&](const Op* access) { return &access->parent() != &place_; })) {
      if (fields.front() != fields.back() || !alwaysPassesOne(place_, accesses)) return std::nullopt;
      fields.resize(1);
    }
    int64_t width = 0;
    for (auto [offset, size] : fields) {
      if (offset != fields.front().first + width) return std::nullopt;
      width += size;
    }

    std::optional<Range> starts = assumeGapless(address, width);
    if (!starts || !assumeEveryPair() || !assumeAlwaysReached()) return std::nullopt;
    // The digits' ranges must be those of the rules that this proof knows.
    if (!test_.bounds().areQuasiAffine()) return std::nullopt;
    // Formulas take it for granted that some thread runs.
    Builder host(launch_);
    for (unsigned i = 0; i < launch_operand::SharedBytes; ++i) test_.assume(Expr(host, launch_.operand(i)) > 0);
    auto first = static_cast<double>(fields.front().first);
    return Range{f_.add(starts->low, first), f_.add(starts->high, first + static_cast<double>(width))};
  }

  RadixTest& test() { return test_; }

 private:
  bool isDigit(Atom digit) const { return std::ranges::count(digits_, digit) != 0; }
  bool isInvariant(const Value* value) const { return test_.invariants().contains(value); }

  /// Returns the range of the sum of the value's terms, which goes up in steps of `width`.
  std::optional<Range> assumeGapless(Value* value, int64_t width) {
    std::vector<analysis::Term> terms = test_.assumeTerms(value, place_);
    std::vector<RadixTest::Position> radix;
    Ref count = f_.constant(static_cast<double>(width));
    for (const analysis::Term& term : terms) {
      if (term.digit && !assumeEveryValue(term.digit, value)) return std::nullopt;
      Range digit = test_.assumeRange(term.digit, place_);
      Ref span = f_.subtract(digit.high, digit.low);
      test_.assumeAtMost(digit.low, digit.high);
      count = f_.multiply(count, f_.add(span, 1));
      radix.push_back({test_.strideOf(term, place_), span});
    }
    test_.assumeSeparable(width, std::move(radix));
    Range range = test_.assumeRange(terms, place_);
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
    std::optional<Range> reached = assumeGapless(digit.value, 1);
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
    if (op->info().shape != Shape::IntCompare || op->is(Opcode::Eq) || op->is(Opcode::Ne)) return false;

    Value *smaller = op->operand(!truth), *larger = op->operand(truth);
    bool isSigned = op->is(Opcode::SLt) || op->is(Opcode::SLe);
    bool isStrict = (op->is(Opcode::SLt) || op->is(Opcode::ULt)) == truth;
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
  CoverageProof proof(launch, regionAround(accesses));
  std::optional<Range> bytes = proof.assumeCovered(buffer, accesses);
  Builder host(launch);
  if (!bytes) return host.boolean(false);
  RadixTest& test = proof.test();
  test.assumeEqual(bytes->low, test.formulas().constant(0));
  test.assumeEqual(bytes->high, test.formulas().size(host.emit(Opcode::Extent, {buffer}), {0, INT64_MAX}));
  return test.emit();
}

std::optional<Span> emitCoveredSpan(Op& launch, const Value* base, const std::vector<Op*>& stores) {
  CoverageProof proof(launch, regionAround(stores));
  std::optional<Range> bytes = proof.assumeCovered(base, stores);
  if (!bytes) return std::nullopt;
  RadixTest& test = proof.test();
  return Span{test.emitInteger(bytes->low), test.emitInteger(bytes->high), test.emit()};
}

}  // namespace unweave::rewrite
