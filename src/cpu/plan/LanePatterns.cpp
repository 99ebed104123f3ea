// Sums and products by constants keep a pattern linear, since they wrap as it does. Everything else needs to know that
// the lanes do not straddle a boundary. That follows from alignment: if lane 0 ends in five zero bits and the lanes
// count up by one, then 32 of them differ in those bits alone, so x / 32 is uniform and x % 32 is linear.
//
// Values that merge, in branches, loops and tapes, start with no pattern and only ever lose precision.
#include "cpu/plan/LanePatterns.h"

#include <algorithm>
#include <bit>

#include "cpu/plan/Butterfly.h"
#include "ir/Builder.h"
#include "ir/Limits.h"

namespace unweave::cpu {

using namespace ir;

namespace {

using Kind = LanePattern::Kind;

constexpr LanePattern kVarying;
constexpr LanePattern kUniform{Kind::Linear};

/// Keeps what is known within what the type can hold.
LanePattern normalised(LanePattern pattern, Type type) {
  if (pattern.kind == Kind::Varying) return kVarying;
  pattern.stride = asSigned(pattern.stride, type);
  if (type == Type::Bool && pattern.stride != 0) return kVarying;
  if (!pattern.isLinear() || !isInteger(type)) return {pattern.kind, pattern.stride};
  pattern.lowZeros = std::min(pattern.lowZeros, bitWidth(type));
  if (pattern.maximum && (*pattern.maximum < 0 || *pattern.maximum != asSigned(*pattern.maximum, type)))
    pattern.maximum.reset();
  return pattern;
}

LanePattern guessed(LanePattern pattern) {
  return pattern.kind == Kind::Varying ? kVarying : LanePattern{Kind::UsuallyLinear, pattern.stride};
}

/// Either of two values, the same one in every lane. Where just one counts up, the other is taken for a border case.
LanePattern either(LanePattern a, LanePattern b) {
  Kind kind = std::max(a.kind, b.kind);
  if (a.stride == b.stride) return {kind, a.stride, std::min(a.lowZeros, b.lowZeros)};
  return a.stride != 0 && b.stride != 0 ? kVarying : guessed({kind, a.stride + b.stride});
}

LanePattern sum(LanePattern a, LanePattern b) {
  LanePattern result{std::max(a.kind, b.kind), static_cast<int64_t>(Bits(a.stride) + Bits(b.stride)),
                     std::min(a.lowZeros, b.lowZeros)};
  if (int64_t most = 0; a.maximum && b.maximum && !__builtin_add_overflow(*a.maximum, *b.maximum, &most))
    result.maximum = most;
  return result;
}

LanePattern scaled(LanePattern a, int64_t factor) {
  LanePattern result{a.kind, static_cast<int64_t>(Bits(a.stride) * Bits(factor)),
                     a.lowZeros + std::countr_zero(Bits(factor))};
  if (int64_t most = 0; a.maximum && factor >= 0 && !__builtin_mul_overflow(*a.maximum, factor, &most))
    result.maximum = most;
  return result;
}

/// The number of low bits in which alone the lanes differ, if there is one.
std::optional<unsigned> laneBits(LanePattern pattern, unsigned lanes) {
  if (!pattern.isLinear() || pattern.stride < 0 || pattern.stride > INT32_MAX) return std::nullopt;
  unsigned bits = std::bit_width(Bits(pattern.stride) * (lanes - 1));
  return bits <= pattern.lowZeros ? std::optional(bits) : std::nullopt;
}

}  // namespace

class LanePatterns::Solver {
 public:
  Solver(LanePatterns& result, const Function& kernel, const Addressing& addressing, int64_t maxBlocks)
      : result_(result), kernel_(kernel), addressing_(addressing), maxBlocks_(maxBlocks), lanes_(result.lanes_) {}

  void solve() {
    for (const Value* parameter : kernel_.body().arguments()) set(parameter, kUniform);
    do {
      do {
        changed_ = false;
        visit(kernel_.body());
      } while (changed_);
    } while (settleOneUndefined());
  }

 private:
  bool isKnown(const Value* value) const { return value->isLiteral() || result_.patterns_.contains(value); }
  LanePattern of(const Value* value) const { return result_.of(value); }

  void set(const Value* value, LanePattern pattern) {
    if (lanes_ == 1 && !pattern.isUniform()) pattern = kUniform;
    pattern = normalised(pattern, value->type());
    auto [entry, isNew] = result_.patterns_.try_emplace(value, pattern);
    changed_ |= isNew || entry->second != pattern;
    entry->second = pattern;
  }

  /// `value` may be `source`, in all the lanes at once if `isTogether`.
  void merge(const Value* value, const Value* source, bool isTogether = true) {
    if (source->isUndefined() || !isKnown(source)) return;
    LanePattern pattern = isTogether ? of(source) : guessed(of(source));
    set(value, either(pattern, isKnown(value) ? of(value) : pattern));
  }

  /// A merge of nothing but undefined values gets no pattern by itself, and holds up its users.
  bool settleOneUndefined() {
    const Value* unknown = nullptr;
    walk(kernel_.body(), [&](const Op& op) {
      for (const Value* operand : op.operands())
        if (!unknown && !isKnown(operand)) unknown = operand;
    });
    if (unknown) set(unknown, kUniform);
    return unknown != nullptr;
  }

  void visit(const Region& region) {
    for (Op& op : region) {
      if (op.is(Opcode::If))
        visitIf(op);
      else if (op.is(Opcode::Loop))
        visitLoop(op);
      else if (op.is(Opcode::Pop))
        visitPop(op);
      else if (op.numResults() == 1 && std::ranges::all_of(op.operands(), [&](Value* v) { return isKnown(v); }))
        set(op.result(), resultOf(op));
    }
  }

  void visitIf(const Op& op) {
    for (const auto& region : op.regions()) visit(*region);
    for (size_t i = 0; i < op.numResults(); ++i) {
      const Value *a = op.region(0).yield().operand(i), *b = op.region(1).yield().operand(i);
      bool agree = a == b || a->isUndefined() || b->isUndefined() || result_.staysTogether(op);
      merge(op.result(i), a, agree);
      merge(op.result(i), b, agree);
    }
  }

  void visitLoop(Op& op) {
    for (size_t i = 0; i < op.numResults(); ++i) merge(op.region().argument(i), op.operand(i + 1));
    visit(op.region());
    for (size_t i = 0; i < op.numResults(); ++i) {
      Carried carried{op, i};
      merge(carried.argument(), carried.next());
      merge(carried.result(), carried.argument(), result_.staysTogether(op));
    }
  }

  void visitPop(const Op& op) {
    for (const Op* push : op.operand(0)->users())
      for (size_t i = 0; push != &op && i < op.numResults(); ++i) merge(op.result(i), push->operand(i + 1));
  }

  LanePattern resultOf(const Op& op) const {
    auto isUniform = [&](size_t operand) { return of(op.operand(operand)).isUniform(); };
    switch (op.opcode()) {
      case Opcode::ThreadIdx: return threadIndex(op.attributes.axis);
      case Opcode::BlockIdx:
      case Opcode::GridDim: return {Kind::Linear, 0, 0, op.attributes.axis == 0 ? maxBlocks_ : kLargestGrid[1]};
      case Opcode::Local: return {Kind::Linear, static_cast<int64_t>(addressing_.laneStride(op))};
      case Opcode::Load: return fromOperands(op);
      case Opcode::Shared:
      case Opcode::Tape:
      case Opcode::BarrierCount:
      case Opcode::ActiveMask:
      case Opcode::InStepMax: return kUniform;
      case Opcode::Ballot: return isUniform(0) ? kUniform : kVarying;
      case Opcode::ShuffleIndex:
        return isUniform(0) && isUniform(2) && op.operand(3)->is(32) && !op.hasFlag(flag::Transposed) ? kUniform
                                                                                                      : kVarying;
      default: break;
    }
    if (!op.isPure()) return kVarying;
    if (butterflyEndingIn(op).coversWarp() && hasAllLanes(op)) return kUniform;
    LanePattern special = arithmetic(op), plain = fromOperands(op);
    return special.kind <= plain.kind ? special : plain;
  }

  bool hasAllLanes(const Op& op) const {
    for (const Op* outer = op.parentOp(); outer; outer = outer->parentOp())
      if (!result_.staysTogether(*outer)) return false;
    auto [x, y, z] = *kernel_.blockShape;
    return x * y * z % lanes_ == 0;
  }

  /// Uniform operands give a uniform result.
  LanePattern fromOperands(const Op& op) const {
    LanePattern result = kUniform;
    for (const Value* operand : op.operands()) {
      if (of(operand).stride != 0) return kVarying;
      result.kind = std::max(result.kind, of(operand).kind);
    }
    return result;
  }

  LanePattern threadIndex(int64_t axis) const {
    const auto& shape = *kernel_.blockShape;
    unsigned finer = 1, coarser = 1;
    for (int64_t other = 0; other < 3; ++other) (other < axis ? finer : coarser) *= other == axis ? 1 : shape[other];
    if (shape[axis] == 1 || finer % lanes_ == 0) return {Kind::Linear, 0, 0, shape[axis] - 1};
    bool countsUp = finer == 1;
    if (countsUp && (coarser == 1 || shape[axis] % lanes_ == 0))
      return {Kind::Linear, 1, unsigned(std::countr_zero(lanes_)), (shape[axis] - 1) | (lanes_ - 1)};
    bool rowsAreLong = (countsUp ? shape[axis] : finer) > lanes_;
    return rowsAreLong ? LanePattern{Kind::UsuallyLinear, countsUp} : kVarying;
  }

  LanePattern extended(const Value* value, bool isSigned) const {
    if (value->type() == Type::Bool) return kVarying;
    return result_.extendsExactly(value, isSigned) ? of(value) : guessed(of(value));
  }

  LanePattern arithmetic(const Op& op) const {
    if (op.operands().empty()) return kUniform;
    const Value *left = op.operand(0), *right = op.operands().back();
    if (op.has(trait::Commutative) && left->isConstant()) std::swap(left, right);
    LanePattern a = of(left), b = of(right);
    switch (op.opcode()) {
      case Opcode::Add: return sum(a, b);
      case Opcode::Sub: return sum(a, scaled(b, -1));
      case Opcode::Not: return {a.kind, scaled(a, -1).stride};
      case Opcode::Mul:
        if (right->isConstant()) return scaled(a, right->asInteger());
        return a.isUniform() && b.isUniform() ? LanePattern{Kind::Linear, 0, a.lowZeros + b.lowZeros} : kVarying;
      case Opcode::Shl:
        if (!right->isConstant() || right->bits() >= bitWidth(left->type())) return kVarying;
        return scaled(a, static_cast<int64_t>(Bits{1} << right->bits()));
      case Opcode::Trunc:
      case Opcode::PtrToInt:
      case Opcode::IntToPtr: return a;
      case Opcode::ZExt:
      case Opcode::SExt: return extended(left, op.is(Opcode::SExt));
      case Opcode::PtrAdd: return address(op);
      case Opcode::Select: {
        LanePattern chosen = either(of(op.operand(1)), b);
        return a.isUniform() ? chosen : guessed(chosen);
      }
      case Opcode::SMin:
      case Opcode::SMax:
      case Opcode::UMin:
      case Opcode::UMax: return guessed(either(a, b));
      case Opcode::SLt:
      case Opcode::ULt: return comparison(left, right, op.is(Opcode::SLt));
      case Opcode::SLe:
      case Opcode::ULe: return comparison(right, left, op.is(Opcode::SLe));
      default: return op.info().shape == Shape::IntBinary ? partOf(op.opcode(), left, right) : kVarying;
    }
  }

  LanePattern address(const Op& op) const {
    const Value* index = op.operand(1);
    LanePattern offset = scaled(of(index), op.attributes.scale);
    bool isNarrow = addressing_.narrow.contains(&op) && std::abs(offset.stride) < kMaxDisplacement / lanes_;
    if (index->type() == Type::I32 && !isNarrow) offset = scaled(extended(index, true), op.attributes.scale);
    return sum(of(op.operand(0)), offset);
  }

  /// The lanes of `value` are all below `limit` or none is, if the limit cannot fall between them.
  LanePattern comparison(const Value* value, const Value* limit, bool isSigned) const {
    auto bits = laneBits(of(value), lanes_);
    bool agree =
        bits && of(limit).isUniform() && *bits <= of(limit).lowZeros && result_.extendsExactly(value, isSigned);
    return agree ? kUniform : kVarying;
  }

  /// Operations that pick the high or the low part of `left`.
  LanePattern partOf(Opcode opcode, const Value* left, const Value* right) const {
    LanePattern a = of(left);
    if (a.kind == Kind::Varying || !of(right).isUniform()) return kVarying;
    bool isShift = opcode == Opcode::LShr || opcode == Opcode::AShr;
    bool isSigned = opcode == Opcode::SDiv || opcode == Opcode::SRem || opcode == Opcode::AShr;
    auto bits = laneBits(a, lanes_);
    // The low bits that the operation keeps together, which must cover those in which the lanes differ.
    auto splitsAbove = [&](Bits kept) {
      return bits && right->isConstant() && !right->is(0) && *bits <= kept &&
             (!isSigned || (a.maximum && right->asInteger() > 0));
    };
    unsigned zeros = std::countr_zero(right->bits()), ones = std::countr_one(right->bits());
    switch (opcode) {
      case Opcode::LShr:
      case Opcode::AShr:
      case Opcode::UDiv:
      case Opcode::SDiv:
        if (splitsAbove(isShift ? right->bits() : zeros)) return {Kind::Linear, 0, 0, a.maximum};
        return !right->isConstant() || right->bits() >= (isShift ? std::bit_width(lanes_) : 2 * lanes_)
                   ? guessed(kUniform)
                   : kVarying;
      case Opcode::URem:
      case Opcode::SRem:
        if (splitsAbove(zeros))
          return {Kind::Linear, a.stride, std::min(zeros, a.lowZeros), static_cast<int64_t>(right->bits() - 1)};
        return !right->isConstant() || right->bits() >= lanes_ ? guessed(a) : kVarying;
      case Opcode::And:
        if (splitsAbove(zeros)) return {Kind::Linear, 0, zeros, a.maximum};
        if (splitsAbove(ones)) return {Kind::Linear, a.stride, a.lowZeros, right->asInteger()};
        return !right->isConstant() || right->bits() % lanes_ == lanes_ - 1 ? guessed(a) : kVarying;
      case Opcode::Xor:
        if (splitsAbove(ones)) return {Kind::Linear, -a.stride};
        [[fallthrough]];
      case Opcode::Or: return splitsAbove(zeros) ? LanePattern{Kind::Linear, a.stride, *bits} : kVarying;
      default: return kVarying;
    }
  }

  LanePatterns& result_;
  const Function& kernel_;
  const Addressing& addressing_;
  int64_t maxBlocks_;
  unsigned lanes_;
  bool changed_ = false;
};

LanePatterns::LanePatterns(const Function& kernel, unsigned lanes, const Addressing& addressing, int64_t maxBlocks)
    : lanes_(lanes) {
  Solver(*this, kernel, addressing, maxBlocks).solve();
}

LanePattern LanePatterns::of(const Value* value) const {
  if (value->isConstant())
    return normalised({Kind::Linear, 0, unsigned(std::countr_zero(value->bits())), value->asInteger()}, value->type());
  auto found = patterns_.find(value);
  return found == patterns_.end() ? kUniform : found->second;
}

bool LanePatterns::staysTogether(const Op& control) const {
  return of(control.operand(0)).isUniform() &&
         (control.is(Opcode::If) || of(control.region().yield().operand(0)).isUniform());
}

bool LanePatterns::extendsExactly(const Value* value, bool isSigned) const {
  LanePattern pattern = of(value);
  if (pattern.isUniform()) return true;
  if (pattern.isLinear() && pattern.maximum) return true;
  auto bits = laneBits(pattern, lanes_);
  return bits && *bits + isSigned <= bitWidth(value->type());
}

}  // namespace unweave::cpu
