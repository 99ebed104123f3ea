#include "ir/Builder.h"

namespace unweave::ir {
namespace {

Type resultType(Opcode opcode, const Values& operands) {
  if (std::optional<Type> fixed = infoOf(opcode).result) return *fixed;
  switch (infoOf(opcode).shape) {
    case Shape::IntCompare:
    case Shape::FloatCompare: return Type::Bool;
    case Shape::Atomic:
    case Shape::Shuffle: return operands[1]->type();
    case Shape::Group: return operands[2]->type();
    default: break;
  }
  switch (opcode) {
    case Opcode::Select: return operands[1]->type();
    case Opcode::Local:
    case Opcode::Shared: return Type::Ptr;
    case Opcode::Separable: return Type::Bool;
    default: return operands[0]->type();
  }
}

}  // namespace

Builder Builder::at(Location where) const {
  Builder moved = *this;
  moved.location = where;
  return moved;
}

Op& Builder::create(Opcode opcode, const Values& operands, const std::vector<Type>& results,
                    Attributes attributes) const {
  Op& op = position_->parent().insertBefore(*position_, opcode);
  for (Value* operand : operands) op.addOperand(operand);
  for (Type type : results) op.addResult(type);
  op.attributes = std::move(attributes);
  op.location = location;
  return op;
}

Value* Builder::emit(Opcode opcode, const Values& operands, flag::Set flags) const {
  return create(opcode, operands, {resultType(opcode, operands)}, {.flags = flags}).result();
}

Value* Builder::cast(Opcode opcode, Value* value, Type type) const { return create(opcode, {value}, {type}).result(); }

Value* Builder::resize(Value* value, Type type, bool isSigned) const {
  if (value->type() == type) return value;
  if (bitWidth(type) < bitWidth(value->type())) return cast(Opcode::Trunc, value, type);
  return cast(isSigned ? Opcode::SExt : Opcode::ZExt, value, type);
}

Value* Builder::select(Value* condition, Value* ifTrue, Value* ifFalse) const {
  return emit(Opcode::Select, {condition, ifTrue, ifFalse});
}

Value* Builder::ptrAdd(Value* pointer, Value* index, int64_t scale) const {
  return create(Opcode::PtrAdd, {pointer, index}, {Type::Ptr}, {.scale = scale}).result();
}

Value* Builder::load(Type type, Value* pointer) const { return create(Opcode::Load, {pointer}, {type}).result(); }

Op& Builder::store(Value* pointer, Value* value) const { return create(Opcode::Store, {pointer, value}); }

Value* Builder::coordinate(Opcode opcode, unsigned axis) const {
  return create(opcode, {}, {Type::I32}, {.axis = axis}).result();
}

Value* Builder::linearIndex(Opcode opcode) const {
  bool inBlock = opcode == Opcode::ThreadIdx;
  auto along = [&](Opcode which, unsigned axis) {
    return resize(coordinate(which, axis), inBlock ? Type::I32 : Type::I64, false);
  };
  Value* index = along(opcode, 2);
  for (unsigned axis : {1, 0}) {
    Value* scaled = emit(Opcode::Mul, {index, along(inBlock ? Opcode::BlockDim : Opcode::GridDim, axis)});
    index = emit(Opcode::Add, {scaled, along(opcode, axis)}, flag::NoSignedWrap);
  }
  return index;
}

Value* Builder::threadsPerBlock() const {
  Value* count = coordinate(Opcode::BlockDim, 0);
  for (unsigned axis : {1, 2}) count = emit(Opcode::Mul, {count, coordinate(Opcode::BlockDim, axis)});
  return count;
}

Op& Builder::createIf(Value* condition) const {
  Op& op = create(Opcode::If, {condition});
  op.addRegion().yield().location = location;
  op.addRegion().yield().location = location;
  return op;
}

Op& Builder::createLoop(Value* go) const {
  Op& op = create(Opcode::Loop, {go});
  Op& yield = op.addRegion().yield();
  yield.location = location;
  yield.addOperand(boolean(false));
  return op;
}

Values Builder::ifElse(Value* condition, const Branch& ifTrue, const Branch& ifFalse) const {
  Op& op = createIf(condition);
  Values whenTrue = ifTrue(atEnd(op.region(0)));
  Values whenFalse = ifFalse(atEnd(op.region(1)));
  for (size_t i = 0; i < whenTrue.size(); ++i) addIfResult(op, whenTrue[i], whenFalse[i]);
  return op.results();
}

void Builder::ifThen(Value* condition, const std::function<void(const Builder&)>& body) const {
  body(atEnd(createIf(condition).region(0)));
}

Op& Builder::forRange(Value* begin, Value* end, Value* step,
                      const std::function<void(const Builder&, Value*)>& body) const {
  Op& loop = createLoop(emit(Opcode::SLt, {begin, end}));
  Carried index = addCarried(loop, begin);
  Builder inside = atEnd(loop.region());
  body(inside, index.argument());
  index.setNext(inside.emit(Opcode::Add, {index.argument(), step}, flag::NoSignedWrap));
  loop.region().yield().setOperand(0, inside.emit(Opcode::SLt, {index.next(), end}));
  return loop;
}

void Carried::erase() const {
  loop.region().yield().eraseOperand(index + 1);
  loop.eraseOperand(index + 1);
  loop.region().eraseArgument(index);
  loop.eraseResult(index);
}

Carried addCarried(Op& loop, Value* initial) {
  loop.addOperand(initial);
  loop.region().yield().addOperand(loop.region().addArgument(initial->type()));
  return {loop, loop.addResult(initial->type())->index()};
}

Value* addIfResult(Op& branch, Value* ifTrue, Value* ifFalse) {
  branch.region(0).yield().addOperand(ifTrue);
  branch.region(1).yield().addOperand(ifFalse);
  return branch.addResult(ifTrue->type());
}

void eraseIfResult(Op& branch, size_t index) {
  for (const auto& region : branch.regions()) region->yield().eraseOperand(index);
  branch.eraseResult(index);
}

}  // namespace unweave::ir
