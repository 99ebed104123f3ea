// Scalar tests of what all the lanes of a gang do. Lanes that count up without wrapping are all below a limit if the
// first and the last are, and then `min(i, limit)` counts up too. Inactive lanes take part like any other, so a test
// may fail needlessly, but one that passes is right.
#include <algorithm>

#include "cpu/emit/Emit.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// Shared subexpressions could otherwise make a test exponentially long.
constexpr unsigned kMostSteps = 64;
constexpr int64_t kLongestSpan = int64_t{1} << 30;

bool isSigned(Opcode opcode) {
  return opcode != Opcode::ULt && opcode != Opcode::ULe && opcode != Opcode::UMin && opcode != Opcode::UMax;
}

class Guesser {
 public:
  explicit Guesser(const Gang& gang) : gang_(gang) {}

  std::optional<Guess> guess(const Value* value) {
    LanePattern pattern = gang_.pattern(value);
    if (pattern.kind == LanePattern::Kind::Varying || !gang_.isDefined(value)) return std::nullopt;
    if (pattern.isLinear()) return Guess{gang_.held(value), boolean(true)};
    const Op* op = value->op();
    if (!op || !op->isPure() || op->operands().empty() || ++steps_ > kMostSteps) return std::nullopt;
    if (op->is(Opcode::Select)) return choice(*op);

    std::vector<Term> firsts;
    Term holds = boolean(true);
    for (const Value* operand : op->operands()) {
      std::optional<Guess> part = guess(operand);
      if (!part) return std::nullopt;
      firsts.push_back(part->first);
      holds = holds & part->holds;
    }
    Term keepsStride = carriesOver(*op, firsts);
    return keepsStride ? std::optional(Guess{computeOn(*op, firsts), holds & keepsStride}) : std::nullopt;
  }

  /// Null if there is no scalar test.
  Term inEveryLane(const Value* condition, bool truth) {
    if (!gang_.isDefined(condition)) return {};
    if (gang_.pattern(condition).isUniform()) return truth ? gang_.held(condition) : ~gang_.held(condition);
    const Op* op = condition->op();
    if (!op || ++steps_ > kMostSteps) return {};
    if (op->is(Opcode::Not)) return inEveryLane(op->operand(0), !truth);
    if (op->info().shape == Shape::IntCompare) return comparison(*op, truth);
    if (!op->is(Opcode::And) && !op->is(Opcode::Or)) return {};
    Term a = inEveryLane(op->operand(0), truth), b = inEveryLane(op->operand(1), truth);
    if (!a || !b) return {};
    return op->is(Opcode::And) == truth ? a & b : a | b;
  }

 private:
  /// A value in the first and the last lane, and whether those of the others lie evenly between.
  struct Ends {
    Term first, last, holds;
  };

  Term boolean(bool value) const { return gang_.code.constant(Type::Bool, value); }

  Ends endsOf(const Value* value, Term first, bool asSigned) const {
    int64_t stride = gang_.pattern(value).stride;
    if (stride == 0) return {first, first, boolean(true)};
    if (bitWidth(first.type) < 32 || stride / kLongestSpan != 0 || stride * gang_.lanes / kLongestSpan != 0)
      return {first, first, boolean(false)};
    Term last = first + stride * (gang_.lanes - 1);
    if (gang_.kernel.patterns->extendsExactly(value, asSigned)) return {first, last, boolean(true)};
    Opcode atMost = asSigned ? Opcode::SLe : Opcode::ULe;
    return {first, last, stride > 0 ? apply(atMost, {first, last}) : apply(atMost, {last, first})};
  }

  /// Whether `a` is below `b` in every lane, by an ordering comparison.
  Term isBelow(Opcode order, const Value* a, Term firstA, const Value* b, Term firstB) const {
    Ends low = endsOf(a, firstA, isSigned(order)), high = endsOf(b, firstB, isSigned(order));
    bool gapNarrows = gang_.pattern(a).stride > gang_.pattern(b).stride;
    return low.holds & high.holds &
           (gapNarrows ? apply(order, {low.last, high.last}) : apply(order, {low.first, high.first}));
  }

  Term comparison(const Op& op, bool truth) {
    const Value *a = op.operand(!truth), *b = op.operand(truth);
    bool isStrict = (op.is(Opcode::SLt) || op.is(Opcode::ULt)) == truth;
    Opcode order =
        isSigned(op.opcode()) ? (isStrict ? Opcode::SLt : Opcode::SLe) : (isStrict ? Opcode::ULt : Opcode::ULe);
    std::optional<Guess> x = guess(a), y = guess(b);
    if (!x || !y) return op.has(trait::Commutative) ? Term{} : isBelowLeast(order, a, b, op);
    Term holds = x->holds & y->holds;
    if (!op.has(trait::Commutative)) return holds & isBelow(order, a, x->first, b, y->first);
    if (op.is(Opcode::Eq) == truth)
      return holds & equal(x->first, y->first) & boolean(gang_.pattern(a).stride == gang_.pattern(b).stride);
    return holds & (isBelow(Opcode::SLt, a, x->first, b, y->first) | isBelow(Opcode::SLt, b, y->first, a, x->first));
  }

  /// A reverse loop compares its counter with each lane's trip count. The least of those is found once, before it.
  Term isBelowLeast(Opcode order, const Value* counter, const Value* limit, const Op& comparison) const {
    const Op* loop = comparison.parentOp();
    if (!loop || !loop->is(Opcode::Loop) || loop->region().defines(limit) || !gang_.pattern(counter).isUniform() ||
        !gang_.isDefined(counter) || !gang_.isDefined(limit))
      return {};
    Term least = fold(isSigned(order) ? Opcode::SMin : Opcode::UMin, gang_.vector(limit), 1).lane(0);
    return apply(order, {gang_.held(counter), least});
  }

  std::optional<Guess> choice(const Op& select) {
    std::optional<Guess> chosen;
    for (bool side : {true, false}) {
      const Value* arm = select.operand(side ? 1 : 2);
      if (gang_.pattern(arm).stride != gang_.pattern(select.result()).stride) continue;
      Term isTaken = inEveryLane(select.operand(0), side);
      std::optional<Guess> own = isTaken ? guess(arm) : std::nullopt;
      if (!own) return std::nullopt;
      own->holds = own->holds & isTaken;
      chosen = !chosen ? *own : Guess{cpu::select(own->holds, own->first, chosen->first), own->holds | chosen->holds};
    }
    return chosen;
  }

  /// Whether the result has the stride of its pattern, given that the operands have theirs. Null if that is not known.
  Term carriesOver(const Op& op, const std::vector<Term>& firsts) const {
    const Value *x = op.operands().front(), *y = op.operands().back();
    int64_t stride = gang_.pattern(op.result()).stride;
    if (std::ranges::all_of(op.operands(), [&](const Value* operand) { return gang_.pattern(operand).stride == 0; }))
      return boolean(stride == 0);
    switch (op.opcode()) {
      case Opcode::Add:
      case Opcode::Sub:
      case Opcode::Not:
      case Opcode::Mul:
      case Opcode::Shl:
      case Opcode::Trunc: return boolean(true);
      case Opcode::SExt:
      case Opcode::ZExt: return endsOf(x, firsts[0], op.is(Opcode::SExt)).holds;
      case Opcode::PtrAdd: return y->type() == Type::I64 ? boolean(true) : endsOf(y, firsts[1], true).holds;
      case Opcode::SMin:
      case Opcode::SMax:
      case Opcode::UMin:
      case Opcode::UMax: {
        Opcode order = isSigned(op.opcode()) ? Opcode::SLe : Opcode::ULe;
        bool firstIsLower = (op.is(Opcode::SMin) || op.is(Opcode::UMin)) == (gang_.pattern(x).stride == stride);
        return firstIsLower ? isBelow(order, x, firsts[0], y, firsts[1]) : isBelow(order, y, firsts[1], x, firsts[0]);
      }
      default: return staysInOnePart(op, firsts);
    }
  }

  /// A quotient is uniform, and a remainder keeps its stride, if the lanes do not pass a multiple of the divisor.
  Term staysInOnePart(const Op& op, const std::vector<Term>& firsts) const {
    if (op.info().shape != Shape::IntBinary) return {};
    auto [least, most, holds] = endsOf(op.operand(0), firsts[0], true);
    if (gang_.pattern(op.operand(0)).stride < 0) std::swap(least, most);
    Term divisor = firsts[1], span = most - least, zero = span.like(0), isInOrder = holds & (zero <= least);
    switch (op.opcode()) {
      case Opcode::LShr:
      case Opcode::AShr: return isInOrder & equal(computeOn(op, {least, divisor}), computeOn(op, {most, divisor}));
      case Opcode::And: {
        Term keepsLowBits = isZero(divisor & (divisor + 1)), others = ~divisor;
        return isInOrder & keepsLowBits & equal(least & others, most & others);
      }
      case Opcode::SDiv:
      case Opcode::UDiv:
      case Opcode::SRem:
      case Opcode::URem: {
        bool isQuotient = op.is(Opcode::SDiv) || op.is(Opcode::UDiv);
        Term result = computeOn(op, {least, divisor}), remainder = isQuotient ? least - result * divisor : result;
        return isInOrder & (zero < divisor) & (span < divisor - remainder);
      }
      default: return {};
    }
  }

  const Gang& gang_;
  unsigned steps_ = 0;
};

}  // namespace

std::optional<Guess> emitGuess(const Gang& gang, const Value* value) { return Guesser(gang).guess(value); }

Term holdsInEveryLane(const Gang& gang, const Value* condition, bool truth) {
  if (Term test = Guesser(gang).inEveryLane(condition, truth)) return test;
  return all(truth ? gang[condition] : ~gang[condition]);
}

}  // namespace unweave::cpu
