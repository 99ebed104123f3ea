// Memory has no types, only accesses do, so no pass can tell which bytes of a struct, of carved shared memory or of a
// cudaMemcpy are floats. Instead all of memory is spread out evenly, far enough to make room for a double wherever the
// narrowest float may lie. Integers keep their size, and leave a gap.
//
//   struct { float x; int id; }      x x x x i i i i
//   spread by 2                      x x x x x x x x i i i i . . . .
//
// The program goes on computing with its own sizes, offsets and integer addresses. They are scaled just where they
// meet memory.
#include "transform/prepare/PromoteToDouble.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "ir/Builder.h"

namespace unweave::transform {

using namespace ir;

namespace {

constexpr int64_t kMostAlignment = 16;

Type widened(Type type) { return isFloat(type) ? Type::F64 : type; }

/// Which operand, if any, is a number of bytes in memory.
std::optional<size_t> byteCountOf(const Op& op) {
  if (auto length = op.info().operands[0].length) return *length;
  return op.has(trait::Allocates) && !op.operands().empty() ? std::optional<size_t>(0) : std::nullopt;
}

/// Casts to and from halves go through f32.
Value* convert(const Builder& at, Value* value, Type type) {
  for (Type step : {Type::F32, type})
    if (value->type() != type && value->type() != step) value = at.cast(Opcode::FloatCast, value, step);
  return value;
}

class Widener {
 public:
  explicit Widener(Promoted& result) : result_(result), function_(*result.function), spread_(result.spread) {}

  void copy(const Function& entry) {
    for (const Value* parameter : entry.body().arguments()) {
      BufferInfo buffer = entry.buffer(parameter->index());
      if (parameter->type() == Type::Ptr) buffer.layout.size *= spread_;
      for (Layout::Field& field : buffer.layout.fields) field = {field.offset * spread_, widened(field.type)};
      values_[parameter] = function_.addParameter(widened(parameter->type()), parameter->name, buffer);
    }
    copy(entry.body(), function_.body());
  }

 private:
  Value* valueOf(const Value* value) const {
    Type type = value->type();
    if (value->isUndefined()) return function_.undefined(widened(type));
    if (!value->isConstant()) return values_.at(value);
    return isFloat(type) ? function_.number(Type::F64, value->asFloat()) : function_.constant(type, value->bits());
  }

  void define(const Value* original, Value* twin) {
    if (!twin->isLiteral() && twin->name.empty()) twin->name = original->name;
    values_[original] = twin;
  }

  void copy(const Region& region, Region& twin) {
    for (const Op* op : region.ops()) {
      Builder at = Builder::atEnd(twin).at(op->location);
      if (Value* replacement = rewrite(*op, at))
        define(op->result(), replacement);
      else if (!op->is(Opcode::Print))
        copy(*op, at);
    }
    twin.yield().location = region.yield().location;
    for (const Value* yielded : region.yield().operands()) twin.yield().addOperand(valueOf(yielded));
  }

  void copy(const Op& op, const Builder& at) {
    Values operands;
    for (const Value* operand : op.operands()) operands.push_back(valueOf(operand));
    if (auto index = byteCountOf(op)) operands[*index] = spreadOut(at, operands[*index]);
    Op& twin = at.create(op.opcode(), operands, {}, attributesOf(op));
    for (const auto& region : op.regions()) {
      Region& nested = twin.addRegion();
      for (const Value* argument : region->arguments()) define(argument, nested.addArgument(widened(argument->type())));
      copy(*region, nested);
    }
    for (const Value* result : op.results()) define(result, twin.addResult(widened(result->type())));
  }

  Attributes attributesOf(const Op& op) const {
    Attributes attributes = op.attributes;
    attributes.scale *= spread_;
    attributes.stride *= spread_;
    attributes.align = std::min(attributes.align * spread_, kMostAlignment);
    return attributes;
  }

  /// The result of an operation that does not simply carry over; otherwise null.
  Value* rewrite(const Op& op, const Builder& at) {
    auto operand = [&] { return valueOf(op.operand(0)); };
    switch (op.opcode()) {
      case Opcode::FloatCast: return operand();
      case Opcode::Bitcast: return reinterpret(op, at);
      case Opcode::Extent: return gatherIn(at, at.emit(Opcode::Extent, {operand()}));
      case Opcode::PtrToInt: return gatherIn(at, at.cast(Opcode::PtrToInt, operand(), Type::I64));
      case Opcode::IntToPtr: return at.cast(Opcode::IntToPtr, spreadOut(at, operand()), Type::Ptr);
      default: return nullptr;
    }
  }

  Value* reinterpret(const Op& cast, const Builder& at) {
    Type from = cast.operand(0)->type(), to = cast.result()->type();
    Value* operand = valueOf(cast.operand(0));
    if (isFloat(from)) return at.cast(Opcode::Bitcast, convert(at, operand, from), to);
    if (to != Type::F64 && !result_.narrowAt) result_.narrowAt = cast.location;
    return convert(at, at.cast(Opcode::Bitcast, operand, to), Type::F64);
  }

  Value* spreadOut(const Builder& at, Value* bytes) const {
    if (bytes->isConstant()) return at.integer(Type::I64, bytes->asInteger() * spread_);
    return at.emit(Opcode::Mul, {bytes, at.integer(Type::I64, spread_)});
  }

  Value* gatherIn(const Builder& at, Value* bytes) const {
    return at.emit(Opcode::LShr, {bytes, at.integer(Type::I64, std::countr_zero(result_.spread))});
  }

  Promoted& result_;
  Function& function_;
  int64_t spread_;
  std::unordered_map<const Value*, Value*> values_;
};

}  // namespace

Type narrowestFloat(const Function& function) {
  Type narrowest = Type::F64;
  auto note = [&](Type type) {
    if (isFloat(type) && fractionBits(type) < fractionBits(narrowest)) narrowest = type;
  };
  for (const Value* parameter : function.body().arguments()) {
    note(parameter->type());
    for (const Layout::Field& field : function.buffer(parameter->index()).layout.fields) note(field.type);
  }
  walk(function.body(), [&](const Op& op) {
    for (const Value* operand : op.operands()) note(operand->type());
    for (const Value* result : op.results()) note(result->type());
  });
  return narrowest;
}

Promoted promoteToDouble(const Function& entry) {
  unsigned spread = byteSize(Type::F64) / byteSize(narrowestFloat(entry));
  Promoted result{std::make_unique<Function>(entry.kind, entry.name), spread};
  result.function->location = entry.location;
  Widener(result).copy(entry);
  return result;
}

}  // namespace unweave::transform
