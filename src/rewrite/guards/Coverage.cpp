// As in Ownership.cpp, an address is read as a number in a mixed radix. It takes every value in its range if the radix
// leaves no gaps, every digit takes every value in its own range, and the digits vary independently. That holds if they
// come from different coordinates and loops, and if the only conditions on the way are limits on single digits.
#include "rewrite/guards/Coverage.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/memory/PointsTo.h"
#include "rewrite/guards/LaunchBounds.h"

namespace unweave::rewrite {

using namespace ir;
using Interval = LaunchBounds::Interval;

namespace {

/// Takes the constant terms out of a form, and returns their sum.
int64_t takeOffset(analysis::LinearForm& form) {
  int64_t offset = 0;
  std::erase_if(form.terms, [&](const analysis::Term& term) {
    bool isConstant = !term.digit && term.invariants.empty();
    offset += isConstant ? term.factor : 0;
    return isConstant;
  });
  return offset;
}

bool isSameTerm(const analysis::Term& a, const analysis::Term& b) {
  return a.factor == b.factor && a.digit == b.digit && a.invariants == b.invariants;
}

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
      : launch_(launch), place_(place), linearizer_(launch, analysis::guardedAt(place)), bounds_(launch, linearizer_) {}

  /// Returns the bytes that are touched, from the first to just past the last, unless the test can never hold.
  std::optional<Interval> assumeCovered(const Value* base, const std::vector<Op*>& accesses) {
    // The accesses must be neighbours, like the fields of a struct, and then count as one.
    analysis::LinearForm address = linearizer_.expand(accesses.front()->operand(0));
    takeOffset(address);
    std::vector<std::pair<int64_t, int64_t>> fields;
    for (const Op* access : accesses) {
      analysis::LinearForm form = linearizer_.expand(access->operand(0));
      fields.emplace_back(takeOffset(form), byteSize(accessedType(*access)));
      if (form.base != base || !std::ranges::equal(form.terms, address.terms, isSameTerm)) return std::nullopt;
      bounds_.assumeNoWrap(form, place_);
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
    address.terms.push_back({fields.front().first, {}, {}});

    std::optional<Interval> starts = assumeGapless(address, static_cast<double>(width), nullptr);
    if (!starts || !assumeEveryPair() || !assumeAlwaysReached()) return std::nullopt;
    for (unsigned i = 0; i < launch_operand::SharedBytes; ++i) bounds_.assume(bounds_.numberOf(launch_.operand(i)) > 0);
    return Interval{starts->low, starts->high + static_cast<double>(width)};
  }

  Value* test() const { return bounds_.assumptions(); }

 private:
  bool isDigit(analysis::Digit digit) const { return std::ranges::count(digits_, digit) != 0; }

  /// Returns the range of the form. `source` is the value that it was expanded from, if it is no address.
  std::optional<Interval> assumeGapless(const analysis::LinearForm& form, double width, const Value* source) {
    bounds_.assumeNoWrap(form, place_);
    Values radix = {bounds_.number(width)};
    Interval range{bounds_.number(0), bounds_.number(0)};
    Expr count = bounds_.number(width);
    for (const analysis::Term& term : form.terms) {
      if (term.digit && !assumeEveryValue(term.digit, source)) return std::nullopt;
      Interval digit = bounds_.of(term.digit, place_);
      Expr stride = bounds_.coefficient(term), span = digit.high - digit.low;
      Expr a = digit.low * stride, b = digit.high * stride;
      range = {range.low + a.apply(Opcode::FMin, b), range.high + a.apply(Opcode::FMax, b)};
      count = count * (span + 1);
      radix.insert(radix.end(), {stride, span});
      bounds_.assume(span >= 0);
    }
    bounds_.assume(Builder(launch_).emit(Opcode::Separable, radix));
    bounds_.assume((range.high - range.low + width).equals(count));
    return range;
  }

  bool assumeEveryValue(analysis::Digit digit, const Value* source) {
    if (isDigit(digit)) return false;
    digits_.push_back(digit);
    if (digit.loop) {
      // How long a loop runs may depend on where its counter starts, which only the counter's own range allows for.
      auto limit = analysis::limitOf(*digit.loop);
      return limit && limit->isOnlyExit && linearizer_.isInvariant(limit->limit) &&
             (limit->counter.carried.argument() == source || linearizer_.isInvariant(limit->counter.carried.initial()));
    }
    if (digit.value->definedBy(Opcode::ThreadIdx) || digit.value->definedBy(Opcode::BlockIdx)) return true;
    if (auto division = analysis::divisionOf(digit.value, linearizer_)) {
      (division->isRemainder ? remainders_ : quotients_).push_back(*division);
      return true;
    }
    std::optional<Interval> reached = assumeGapless(linearizer_.expand(digit.value), 1, digit.value);
    if (!reached) return false;
    Interval claimed = bounds_.of(digit, place_);
    bounds_.assume((reached->low <= claimed.low) & (claimed.high <= reached->high));
    return true;
  }

  /// A quotient and its remainder vary independently if the dividend runs through whole multiples of the divisor.
  /// Either one alone would take each of its values several times.
  bool assumeEveryPair() {
    while (!quotients_.empty()) {
      analysis::Division quotient = quotients_.back();
      quotients_.pop_back();
      auto isTwin = [&](const analysis::Division& remainder) { return bounds_.assumeTwins(quotient, remainder); };
      if (std::erase_if(remainders_, isTwin) != 1 || !assumeEveryValue({quotient.dividend}, nullptr)) return false;
      Interval dividend = bounds_.of(analysis::Digit{quotient.dividend}, place_);
      bounds_.assume(dividend.low.equals(0));
      bounds_.assumeMultiple(dividend.high + 1, quotient.divisor);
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

  /// Whether the ranges of the digits already say when the condition has this truth.
  bool assumeOnlyLimits(Value* condition, bool truth) {
    if (linearizer_.isInvariant(condition)) {
      Expr isFalse = bounds_.numberOf(condition).equals(0);
      bounds_.assume(truth ? !isFalse : isFalse);
      return true;
    }
    const Op* op = condition->op();
    if (!op) return false;
    if (op->is(Opcode::Not)) return assumeOnlyLimits(op->operand(0), !truth);
    if (op->is(truth ? Opcode::And : Opcode::Or))
      return assumeOnlyLimits(op->operand(0), truth) && assumeOnlyLimits(op->operand(1), truth);
    if (op->info().shape != Shape::IntCompare || op->is(Opcode::Eq) || op->is(Opcode::Ne)) return false;

    Value *smaller = op->operand(!truth), *larger = op->operand(truth);
    if (linearizer_.isInvariant(smaller)) return isDigit({larger}) && (op->is(Opcode::SLt) || op->is(Opcode::SLe));
    if (!isDigit({smaller}) && (smaller->definedBy(Opcode::SExt) || smaller->definedBy(Opcode::ZExt))) {
      smaller = smaller->op()->operand(0);
      bounds_.assume(bounds_.of(analysis::Digit{smaller}, place_).low >= 0);
    }
    return isDigit({smaller}) && linearizer_.isInvariant(larger);
  }

  Op& launch_;
  const Region& place_;
  analysis::Linearizer linearizer_;
  LaunchBounds bounds_;
  std::vector<analysis::Digit> digits_;
  std::vector<analysis::Division> quotients_, remainders_;  ///< Digits whose twins are yet to be found.
};

}  // namespace

Value* emitCoverageTest(Op& launch, Value* buffer, const std::vector<Op*>& accesses) {
  CoverageProof proof(launch, regionAround(accesses));
  std::optional<Interval> bytes = proof.assumeCovered(buffer, accesses);
  Builder host(launch);
  if (!bytes) return host.boolean(false);
  Value* extent = host.cast(Opcode::SToF, host.emit(Opcode::Extent, {buffer}), Type::F64);
  return Expr(host, proof.test()) & bytes->low.equals(0) & bytes->high.equals(Expr(host, extent));
}

std::optional<Span> emitCoveredSpan(Op& launch, const Value* base, const std::vector<Op*>& stores) {
  CoverageProof proof(launch, regionAround(stores));
  std::optional<Interval> bytes = proof.assumeCovered(base, stores);
  if (!bytes) return std::nullopt;
  return Span{bytes->low.cast(Opcode::FToS, Type::I64), bytes->high.cast(Opcode::FToS, Type::I64), proof.test()};
}

}  // namespace unweave::rewrite
