#include "autodiff/Shadows.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/Clone.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::Target;

namespace {

bool movesHalf(const Op& op) { return op.isAccess() && isHalf(accessedType(op)); }

bool storesPointer(const Op& op) { return op.stores() && op.operand(1)->type() == Type::Ptr; }

}  // namespace

Value* accessShadow(const Builder& at, Opcode opcode, Values operands, Type stored, Attributes attributes) {
  if (isHalf(stored)) attributes.flags |= flag::Shadow;
  if (opcode != Opcode::Load && operands[1]->type() != stored)
    operands[1] = at.cast(Opcode::FloatCast, operands[1], stored);
  Op& access = at.create(opcode, operands, {}, std::move(attributes));
  if (opcode == Opcode::Store) return nullptr;
  Value* result = access.addResult(stored);
  return isHalf(stored) && opcode != Opcode::AtomicAdd ? at.cast(Opcode::FloatCast, result, Type::F32) : result;
}

Value* rebase(const Builder& at, Value* address, Value* buffer, Value* other, int64_t scale) {
  if (address == buffer) return other;
  if (const Op* step = address->definedBy(Opcode::PtrAdd))
    return at.ptrAdd(rebase(at, step->operand(0), buffer, other, scale), step->operand(1),
                     scale * step->attributes.scale);
  auto number = [&](Value* pointer) { return at.cast(Opcode::PtrToInt, pointer, Type::I64); };
  return at.ptrAdd(other, at.emit(Opcode::Sub, {number(address), number(buffer)}), scale);
}

Shadows::Shadows(const Function& function, const analysis::PointsTo& pointsTo, const Activity& activity,
                 const Values& wanted)
    : pointsTo_(pointsTo), objects_(wanted.begin(), wanted.end()) {
  std::vector<Op*> accesses =
      collect(function.body(), [](const Op& op) { return op.has(trait::Reads | trait::Writes); });
  for (const Op* access : accesses)
    for (const Value* object : objectsReachedBy(*access))
      if (activity.holdsActive(object)) objects_.insert(object);

  for (size_t known = -1; known != objects_.size() + holdingPointers_.size();) {
    known = objects_.size() + holdingPointers_.size();
    for (const Op* access : accesses) {
      // A shadow of halves may be widened, after which a pointer into it cannot be compared with its primal.
      if (movesHalf(*access) && mayBeShadowed(access->operand(0)))
        for (const Value* object : objectsReachedBy(*access)) objects_.insert(object);
      if (!movesShadowedPointer(*access)) continue;
      if (access->isAtomic())
        refuse(access->location, "cannot differentiate the atomic exchange of a pointer", "exchange an index instead");
      for (const Value* object : objectsReachedBy(*access)) {
        objects_.insert(object);
        holdingPointers_.insert(object);
      }
    }
  }
}

Values Shadows::objectsReachedBy(const Op& access) const {
  Values objects;
  for (const MemoryEffect& effect : memoryEffectsOf(access))
    for (const Target& target : pointsTo_.of(effect.pointer).targets) objects.push_back(target.object);
  return objects;
}

bool Shadows::movesShadowedPointer(const Op& access) const {
  if (!access.is(Opcode::Copy)) return storesPointer(access) && mayBeShadowed(access.operand(1));
  return std::ranges::any_of(objectsReachedBy(access), [&](const Value* object) { return holdsPointers(object); });
}

bool Shadows::mayBeShadowed(const Value* pointer) const {
  return std::ranges::any_of(pointsTo_.of(pointer).targets, [&](const Target& t) { return isShadowed(t.object); });
}

bool Shadows::isAlwaysShadowed(const Value* pointer) const {
  return std::ranges::all_of(pointsTo_.of(pointer).targets, [&](const Target& t) { return isShadowed(t.object); });
}

Value* Shadows::of(Value* pointer) const {
  auto found = pointers_.find(pointer);
  return found == pointers_.end() ? pointer : found->second;
}

void Shadows::emitPointers(const Region& region) {
  for (Op* op : region.ops()) emitFor(*op);
}

void Shadows::emitFor(Op& op) {
  if (!op.regions().empty()) return emitForControl(op);
  if (storesPointer(op) && mayBeShadowed(op.operand(0))) Builder::after(op).store(of(op.operand(0)), of(op.operand(1)));
  if (op.numResults() != 1 || !mayBeShadowed(op.result())) return;
  Value* shadow = emitForPointer(op);
  shadow->name = derivativeName(op.result());
  pointers_[op.result()] = shadow;
}

void Shadows::emitForControl(Op& op) {
  std::vector<size_t> shadowed;
  for (size_t i = 0; i < op.numResults(); ++i)
    if (mayBeShadowed(op.result(i))) shadowed.push_back(i);

  size_t first = op.numResults();
  for (size_t i = 0; i < shadowed.size() && op.is(Opcode::Loop); ++i) {
    Carried primal{op, shadowed[i]}, shadow = addCarried(op, of(primal.initial()));
    shadow.argument()->name = derivativeName(primal.argument());
    pointers_[primal.argument()] = shadow.argument();
  }
  for (const auto& region : op.regions()) emitPointers(*region);
  for (size_t i = 0; i < shadowed.size(); ++i) {
    if (op.is(Opcode::Loop)) {
      Carried{op, first + i}.setNext(of(Carried{op, shadowed[i]}.next()));
    } else {
      addIfResult(op, of(op.region(0).yield().operand(shadowed[i])), of(op.region(1).yield().operand(shadowed[i])));
    }
    pointers_[op.result(shadowed[i])] = op.result(first + i);
  }
}

Value* Shadows::emitForPointer(Op& op) {
  Builder at = Builder::after(op);
  if (op.is(Opcode::IntToPtr)) {
    Value* object = pointsTo_.of(op.result()).single();
    if (!object)
      refuse(op.location, "cannot differentiate through an integer that may be an address in one of several arrays",
             "choose between pointers, and leave them pointers");
    return at.ptrAdd(of(object), at.emit(Opcode::Sub, {op.operand(0), at.cast(Opcode::PtrToInt, object, Type::I64)}),
                     1);
  }
  if (op.is(Opcode::Load)) {
    for (const Target& target : pointsTo_.of(op.operand(0)).targets) {
      if (!target.object->isArgument()) continue;
      refuse(op.location,
             fmt::format("cannot differentiate through a pointer that is kept in '{}'", target.object->name),
             "keep an index there, or use the array by its name");
    }
  }
  Cloner cloner(op.function());
  for (Value* operand : op.operands()) cloner.map(operand, of(operand));
  Op& twin = cloner.clone(op, at);
  if (twin.is(Opcode::Local) || twin.is(Opcode::Alloc)) twin.attributes.flags |= flag::Zeroed;
  return twin.result();
}

Value* Shadows::emitHasShadow(const Builder& at, Value* pointer) const {
  if (!mayBeShadowed(pointer) || isAlwaysShadowed(pointer)) return at.boolean(mayBeShadowed(pointer));
  return at.emit(Opcode::Ne, {of(pointer), pointer});
}

Builder Shadows::whereShadowed(const Builder& at, Value* pointer) const {
  if (isAlwaysShadowed(pointer)) return at;
  return Builder::atEnd(at.createIf(emitHasShadow(at, pointer)).region(0));
}

Value* Shadows::readWhereShadowed(const Builder& at, Value* pointer,
                                  const std::function<Value*(const Builder&)>& read) const {
  Builder inside = whereShadowed(at, pointer);
  Value* value = read(inside);
  if (isAlwaysShadowed(pointer)) return value;
  return addIfResult(*inside.position().parentOp(), value, at.zero(value->type()));
}

}  // namespace unweave::autodiff
