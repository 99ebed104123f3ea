#include "autodiff/host/ObjectMemory.h"

#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;

Value* Locations::start(const Builder& at, const ObjectOffset& place) const {
  return place.choose(at, Type::Ptr, [&](unsigned object) { return starts[object]; });
}

Value* Locations::address(const Builder& at, const ObjectOffset& place) const {
  return place.offset->is(0) ? start(at, place) : at.ptrAdd(start(at, place), place.offset, 1);
}

Value* ObjectMemory::bytesOf(const Builder& at, const ObjectOffset& place) const {
  return place.choose(at, Type::I64, [&](unsigned object) { return objects_[object].bytes; });
}

Value* ObjectMemory::Scope::allocate(const Builder& at, Value* bytes, std::string name, Attributes attributes) {
  Value* allocation = at.create(Opcode::Alloc, {bytes}, {Type::Ptr}, std::move(attributes)).result();
  allocation->name = std::move(name);
  allocations_.push_back(allocation);
  return allocation;
}

Value* ObjectMemory::Scope::allocate(const Builder& at, const Object& object, Value* bytes, flag::Set flags) {
  Attributes attributes{.flags = flags, .stride = object.stride};
  if (object.skew->is(0)) return allocate(at, bytes, object.name, attributes);
  return at.ptrAdd(allocate(at, at.emit(Opcode::Add, {bytes, object.skew}), object.name, attributes), object.skew, 1);
}

void ObjectMemory::Scope::release(const Builder& at) const {
  for (Value* allocation : allocations_) at.create(Opcode::Free, {allocation});
}

void ObjectMemory::makeWritable(const Builder& at, unsigned object, Value* isWritten, Value* isKept,
                                Locations& locations, Scope& scope) const {
  Value *old = locations.starts[object], *bytes = objects_[object].bytes;
  // No write may even seem to reach an argument.
  Expr moves(at, old->isArgument() ? at.boolean(true) : isWritten);
  if (auto test = locations.appendOnly.find(object); test != locations.appendOnly.end())
    moves = moves & !moves.with(test->second);
  Value* moved = scope.allocate(at, objects_[object], at.select(moves, bytes, at.zero(Type::I64)));
  at.ifThen(moves & moves.with(isKept), [&](const Builder& b) { b.create(Opcode::Copy, {moved, old, bytes}); });
  locations.starts[object] = at.select(moves, moved, old);
  if (moves.value()->is(1)) locations.pinned.erase(object);
}

}  // namespace unweave::autodiff
