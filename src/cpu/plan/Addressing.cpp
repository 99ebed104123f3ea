// An access that is in bounds has an offset below 2^31, so the offset can be computed modulo 2^32 and then extended.
// Modulo 2^32, an extension from 32 bits does nothing and no sum overflows, however the source mixed its types:
//
//   %i = zext %u : i64                          %o = mul %u, 4:i32
//   %j = add %i, 1:i64                    =>    %p = ptr_add %x, %o scale=1
//   %q = ptr_add %x, %j scale=4                 %q = ptr_add %p, 4:i32 scale=1
//
// So lanes that count up by one are provably side by side, and gathers take 32-bit offsets. Constants are split off, so
// that neighbouring accesses share the rest. A pointer that a loop or a branch yields gets an offset beside it.
//
// A local whose accesses all have one size is interleaved: scaling the offset by the number of lanes makes the same
// element of every lane one vector.
#include "cpu/plan/Addressing.h"

#include <algorithm>

#include "ir/Memory.h"
#include "rewrite/build/Export.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// Bounds the recursion. What lies deeper is computed as the source wrote it, and then truncated.
constexpr unsigned kDeepestOffset = 200;

/// A sum modulo 2^32.
struct Offset {
  Value* variable = nullptr;  ///< An i32, or null.
  uint32_t constant = 0;
};

class Narrower {
 public:
  Narrower(Function& kernel, const analysis::PointsTo& pointsTo) : kernel_(kernel), pointsTo_(pointsTo) {}

  /// The low bits of an integer, or of the distance from a pointer's object to the pointer.
  Offset offsetOf(Value* value) {
    if (value->isLiteral()) return {nullptr, static_cast<uint32_t>(value->bits())};
    if (!offsets_.contains(value)) {
      ++depth_;
      Offset offset = compute(value);
      --depth_;
      offsets_[value] = offset;
    }
    return offsets_[value];
  }

  Value* sumOf(const Builder& at, Offset offset) {
    Value* constant = at.integer(Type::I32, offset.constant);
    if (!offset.variable) return constant;
    return offset.constant == 0 ? offset.variable : at.emit(Opcode::Add, {offset.variable, constant});
  }

 private:
  Offset compute(Value* value) {
    if (value->type() == Type::Ptr && (pointsTo_.of(value).single() == value || !pointsTo_.of(value).single()))
      return {};
    bool isWide = value->type() != Type::I32, isTooDeep = depth_ > kDeepestOffset;
    if (isWide && !isTooDeep)
      if (Value* chosen = companions_.ofChosen(value, Type::I32, std::bind_front(&Narrower::lowBits, this)))
        return {chosen};
    if (value->isArgument()) return opaque(Builder::atStart(*value->region()), value);
    Op& op = *value->op();
    Builder at = Builder::after(op);
    if (isTooDeep) return opaque(at, value);
    std::optional<Offset> offset = linear(at, op);
    if (!isWide && (!offset || (offset->constant == 0 && offset->variable))) return {value};
    return offset ? *offset : nonlinear(at, op, value);
  }

  std::optional<Offset> linear(const Builder& at, const Op& op) {
    auto operand = [&](size_t index) { return offsetOf(op.operand(index)); };
    switch (op.opcode()) {
      case Opcode::PtrAdd: return add(at, operand(0), scale(at, operand(1), op.attributes.scale));
      case Opcode::Add: return add(at, operand(0), operand(1));
      case Opcode::Sub: return add(at, operand(0), scale(at, operand(1), -1));
      case Opcode::Mul:
        for (size_t i : {0, 1})
          if (op.operand(i)->isConstant()) return scale(at, operand(1 - i), op.operand(i)->bits());
        return std::nullopt;
      case Opcode::Shl:
        if (!op.operand(1)->isConstant() || op.operand(1)->bits() >= 32) return std::nullopt;
        return scale(at, operand(0), uint32_t{1} << op.operand(1)->bits());
      case Opcode::Trunc:
      case Opcode::ZExt:
      case Opcode::SExt:
        if (bitWidth(op.operand(0)->type()) < 32) return std::nullopt;
        return operand(0);
      default: return std::nullopt;
    }
  }

  Offset nonlinear(const Builder& at, const Op& op, Value* value) {
    auto operand = [&](size_t index) { return lowBits(at, op.operand(index)); };
    switch (op.opcode()) {
      case Opcode::Mul:
      case Opcode::And:
      case Opcode::Or:
      case Opcode::Xor: return {at.emit(op.opcode(), {operand(0), operand(1)})};
      case Opcode::ZExt:
      case Opcode::SExt: return {at.cast(op.opcode(), op.operand(0), Type::I32)};
      default: return opaque(at, value);
    }
  }

  Offset opaque(const Builder& at, Value* value) {
    if (value->type() == Type::Ptr) {
      auto address = [&](Value* pointer) { return at.cast(Opcode::PtrToInt, pointer, Type::I64); };
      value = at.emit(Opcode::Sub, {address(value), address(pointsTo_.of(value).single())});
    }
    return {at.resize(value, Type::I32, false)};
  }

  Value* lowBits(const Builder& at, Value* value) {
    return value->isUndefined() ? kernel_.undefined(Type::I32) : sumOf(at, offsetOf(value));
  }

  static Offset add(const Builder& at, Offset a, Offset b) {
    Value* variable = a.variable ? a.variable : b.variable;
    if (a.variable && b.variable) variable = at.emit(Opcode::Add, {a.variable, b.variable});
    return {variable, a.constant + b.constant};
  }

  static Offset scale(const Builder& at, Offset offset, uint32_t factor) {
    if (offset.variable && factor != 1)
      offset.variable = at.emit(Opcode::Mul, {offset.variable, at.integer(Type::I32, factor)});
    return {offset.variable, offset.constant * factor};
  }

  Function& kernel_;
  const analysis::PointsTo& pointsTo_;
  std::unordered_map<const Value*, Offset> offsets_;
  rewrite::Companions companions_;
  unsigned depth_ = 0;
};

/// The size of every access to a local, or 0 if they differ or it may be reached in some other way.
unsigned elementSizeOf(const Value* local, const std::vector<Op*>& accesses, const analysis::PointsTo& pointsTo) {
  unsigned size = 0;
  for (const Op* access : accesses) {
    const analysis::PointsToSet& address = pointsTo.of(access->operand(0));
    if (!address.contains(local) && !address.isUnknown) continue;
    unsigned own = byteSize(accessedType(*access));
    if (!address.single() || (size != 0 && size != own)) return 0;
    size = own;
  }
  return size;
}

bool isPrinted(const Function& kernel, const Value* local, const analysis::PointsTo& pointsTo) {
  for (const Op* print : collect(kernel.body(), Opcode::Print))
    for (const Value* operand : print->operands())
      if (pointsTo.of(operand).contains(local) || pointsTo.of(operand).isUnknown) return true;
  return false;
}

void moveFirst(Op& op) {
  if (op.previous()) op.moveBefore(op.parent().front());
  for (const Value* operand : op.operands())
    if (operand->op()) moveFirst(*operand->op());
}

}  // namespace

uint64_t paddedSize(const Op& local) {
  uint64_t alignment = std::max<uint64_t>(local.attributes.align, sizeof(uint64_t));
  return (std::min(local.operand(0)->bits(), kUnmappableBytes) + alignment - 1) / alignment * alignment;
}

bool isReachedThroughMemory(const Value* object) {
  const Function& kernel = object->region()->function();
  for (size_t i = 0; object->isArgument() && i < kernel.numParameters(); ++i)
    if (std::ranges::count(kernel.buffer(i).pointsInto, object->index()) != 0) return true;
  return false;
}

uint64_t Addressing::laneStride(const Op& local) const {
  auto found = interleaved.find(local.result());
  return found != interleaved.end() ? found->second : paddedSize(local);
}

Addressing narrowAddresses(Function& kernel, const analysis::PointsTo& pointsTo, unsigned lanes, bool buffersAreSmall) {
  Addressing addressing;
  auto accesses = collect(kernel.body(), &Op::isAccess);
  auto isSmall = [&](const Value* object) {
    if (analysis::isLocal(object)) return paddedSize(*object->op()) < kNarrowObjectBytes / lanes;
    return buffersAreSmall || analysis::isShared(object);
  };

  // PointsTo ignores order, so it may name an object that is declared after the access.
  for (Op* storage : collect(kernel.body(), [](const Op& op) { return op.has(trait::Allocates); })) moveFirst(*storage);
  for (const Op* local : collect(kernel.body(), Opcode::Local)) {
    unsigned size = elementSizeOf(local->result(), accesses, pointsTo);
    if (size != 0 && isSmall(local->result()) && !isPrinted(kernel, local->result(), pointsTo))
      addressing.interleaved[local->result()] = size;
  }

  Narrower narrower(kernel, pointsTo);
  for (Op* access : accesses) {
    Value* object = pointsTo.of(access->operand(0)).single();
    if (!object || !isSmall(object) || isReachedThroughMemory(object)) continue;
    Builder at(*access);
    int64_t scale = addressing.interleaved.contains(object) ? lanes : 1;
    Offset offset = narrower.offsetOf(access->operand(0));
    if (std::abs(static_cast<int32_t>(offset.constant) * scale) >= kMaxDisplacement)
      offset = {narrower.sumOf(at, offset)};
    Value* address = object;
    if (offset.variable) {
      address = at.ptrAdd(address, offset.variable, scale);
      addressing.narrow.insert(address->op());
    }
    if (offset.constant != 0) address = at.ptrAdd(address, at.integer(Type::I32, offset.constant), scale);
    access->setOperand(0, address);
  }
  return addressing;
}

}  // namespace unweave::cpu
