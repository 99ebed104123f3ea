#include "autodiff/host/ObjectOffsets.h"

#include <algorithm>

#include "analysis/control/Moves.h"
#include "analysis/memory/Distinct.h"
#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// Objects are given addresses this far apart.
constexpr double kObjectSpacing = 0x1p48;

/// What may have happened to a pointer on its way from an object.
struct History {
  explicit History(const Value* pointer) { trace(pointer); }

  void trace(const Value* pointer) {
    if (pointer->isUndefined() || !seen.insert(pointer).second) return;
    mayBeNull |= pointer->isConstant() || pointer->definedBy(Opcode::Load);
    mayBeOffset |= pointer->bits() != 0 || pointer->definedBy(Opcode::Load) || pointer->definedBy(Opcode::IntToPtr) ||
                   pointer->definedBy(Opcode::PtrAdd);
    if (const Op* step = pointer->definedBy(Opcode::PtrAdd)) trace(step->operand(0));
    for (const Value* choice : analysis::choicesOf(pointer)) trace(choice);
  }

  bool mayBeNull = false, mayBeOffset = false;
  std::set<const Value*> seen;
};

Values pointersAmong(Values values) {
  std::erase_if(values, [](const Value* value) { return value->type() != Type::Ptr; });
  return values;
}

}  // namespace

Objects operator&(Objects a, const Objects& b) {
  std::erase_if(a, [&](unsigned object) { return !b.contains(object); });
  return a;
}

Objects operator-(Objects a, const Objects& b) {
  std::erase_if(a, [&](unsigned object) { return b.contains(object); });
  return a;
}

Value* ObjectOffset::choose(const Builder& at, Type type, const std::function<Value*(unsigned)>& of) const {
  Value* chosen = mayBeNull || candidates.empty() ? at.zero(type) : nullptr;
  for (auto object = candidates.rbegin(); object != candidates.rend(); ++object)
    chosen = chosen ? at.select(Expr(at, which).equals(*object), of(*object), chosen) : of(*object);
  return chosen;
}

Value* emitSkew(const Builder& at, Value* pointer) {
  return Expr(at, at.cast(Opcode::PtrToInt, pointer, Type::I64)).apply(Opcode::And, kAllocationAlignment - 1);
}

ObjectOffsets::ObjectOffsets(Function& function, const analysis::PointsTo& pointsTo)
    : function_(function),
      pointsTo_(pointsTo),
      objects_(pointersAmong(function.body().arguments())),
      seesAddresses_(!collect(function.body(), Opcode::PtrToInt).empty()) {
  for (unsigned object = 0; object < objects_.size(); ++object)
    offsets_[objects_[object]] = {{object}, false, function.integer(Type::I32, object), function.integer(Type::I64, 0)};
  for (const Op* allocation : collect(function.body(), Opcode::Alloc))
    objects_.insert(objects_.end(), carriedHolders(*allocation).size() + 1, allocation->result());
  visit(function.body());
}

ObjectOffset ObjectOffsets::of(Value* pointer) const {
  if (!pointer->isLiteral()) return offsets_.at(pointer);
  return {{}, true, function_.integer(Type::I32, -1), function_.constant(Type::I64, pointer->bits())};
}

Objects ObjectOffsets::reachedBy(const Value* pointer) const {
  Objects reached;
  for (unsigned object = 0; object < objects_.size(); ++object)
    if (pointsTo_.of(pointer).contains(objects_[object])) reached.insert(object);
  return reached;
}

/// The values through which what the allocation gave earlier may still be in use when it is reached again.
Values ObjectOffsets::carriedHolders(const Op& allocation) const {
  Values holders;
  for (const Op* outer = allocation.parentOp(); outer; outer = outer->parentOp())
    for (Value* argument : outer->region().arguments())
      if (pointsTo_.of(argument).contains(allocation.result())) holders.push_back(argument);
  return holders;
}

void ObjectOffsets::visit(const Region& region) {
  for (Op* op : region.ops()) visit(*op);
}

void ObjectOffsets::visit(Op& op) {
  Builder at(op);
  if (op.is(Opcode::If)) return visitIf(op);
  if (op.is(Opcode::Loop)) return visitLoop(op);
  if (op.is(Opcode::Launch)) return visitLaunch(op);
  if (op.numResults() != 1) return;
  if (op.result()->type() == Type::Ptr) {
    offsets_[op.result()] = define(op);
  } else if (op.is(Opcode::PtrToInt)) {
    // Activity and PointsTo know the old value, so that stays.
    op.result()->replaceUsesWith(addressOf(at, of(op.operand(0))));
  } else if (op.info().shape == Shape::IntCompare && op.operand(0)->type() == Type::Ptr) {
    for (size_t side : {0, 1}) op.setOperand(side, addressOf(at, of(op.operand(side))));
  }
}

/// A number that compares, subtracts and aligns as the address did when the program ran forward.
Value* ObjectOffsets::addressOf(const Builder& at, const ObjectOffset& place) const {
  Value* start = place.choose(at, Type::I64, [&](unsigned object) -> Value* {
    Expr spaced(at, at.number(Type::I64, kObjectSpacing * (object + 1)));
    if (!seesAddresses_ || !objects_[object]->isArgument()) return spaced;
    return spaced + spaced.with(emitSkew(at, objects_[object]));
  });
  return at.emit(Opcode::Add, {start, place.offset});
}

ObjectOffset ObjectOffsets::define(Op& op) {
  Builder at(op);
  if (op.is(Opcode::Alloc)) return chooseUnused(op);
  if (op.is(Opcode::Select)) {
    return merge(op.result(), [&](Value* ObjectOffset::* field) {
      return at.select(op.operand(0), of(op.operand(1)).*field, of(op.operand(2)).*field);
    });
  }
  if (op.is(Opcode::PtrAdd)) {
    ObjectOffset place = of(op.operand(0));
    Expr index(at, at.resize(op.operand(1), Type::I64, true));
    place.offset = index.with(place.offset) + index * static_cast<double>(op.attributes.scale);
    return place;
  }
  Objects reached = reachedBy(op.result());
  if (reached.size() > 1) {
    refuse(op.location, "cannot differentiate through an integer that may be an address in one of several arrays",
           "choose between pointers, and leave them pointers");
  }
  // With no object, it is null or a function.
  ObjectOffset place{reached, reached.empty(), at.integer(Type::I32, reached.empty() ? -1 : int64_t{*reached.begin()}),
                     at.zero(Type::I64)};
  Value* number = op.is(Opcode::Load) ? at.load(Type::I64, op.operand(0)) : op.operand(0);
  place.offset = at.emit(Opcode::Sub, {number, addressOf(at, place)});
  return place;
}

ObjectOffset ObjectOffsets::chooseUnused(Op& allocation) const {
  Builder at(allocation);
  ObjectOffset place{.candidates = reachedBy(allocation.result()), .offset = at.zero(Type::I64)};
  for (unsigned object : place.candidates) {
    Expr number(at, at.integer(Type::I32, object));
    Value* isUnused = at.boolean(true);
    for (Value* holder : carriedHolders(allocation))
      isUnused = at.emit(Opcode::And, {isUnused, at.emit(Opcode::Ne, {of(holder).which, number})});
    place.which = place.which ? at.select(isUnused, number, place.which) : number.value();
  }
  return place;
}

/// The place of a pointer that is chosen among others. `mergeField` is called just for the fields that can vary.
ObjectOffset ObjectOffsets::merge(Value* pointer,
                                  const std::function<Value*(Value* ObjectOffset::*)>& mergeField) const {
  History history(pointer);
  ObjectOffset place{.candidates = reachedBy(pointer), .mayBeNull = history.mayBeNull};
  place.which =
      place.isFixed() ? function_.integer(Type::I32, *place.candidates.begin()) : mergeField(&ObjectOffset::which);
  place.offset = history.mayBeOffset ? mergeField(&ObjectOffset::offset) : function_.integer(Type::I64, 0);
  for (auto [value, prefix] : {std::pair{place.which, "which_"}, {place.offset, "offset_"}})
    if (!value->isLiteral() && !pointer->name.empty()) value->name = prefix + pointer->name;
  return place;
}

void ObjectOffsets::visitLaunch(const Op& launch) {
  Values pointers = pointersAmong(freeValues(launch.region()));
  if (std::ranges::all_of(pointers, [&](Value* pointer) { return of(pointer).isFixed(); })) return;
  for (size_t i = 0; i < pointers.size(); ++i)
    for (size_t j = 0; j < i; ++j)
      if (!analysis::areDistinct(pointers[i], pointers[j], pointsTo_)) return;
  restricted_.insert(&launch);
}

void ObjectOffsets::visitIf(Op& branch) {
  for (const auto& region : branch.regions()) visit(*region);
  for (Value* result : pointersAmong(branch.results())) {
    Values sides = analysis::choicesOf(result);
    offsets_[result] = merge(result, [&](Value* ObjectOffset::* field) {
      return addIfResult(branch, of(sides[0]).*field, of(sides[1]).*field);
    });
  }
}

void ObjectOffsets::visitLoop(Op& loop) {
  struct Part {
    Carried pointer, carried;
    Value* ObjectOffset::* field;
  };
  std::vector<Part> parts;
  for (Value* result : pointersAmong(loop.results())) {
    Carried pointer{loop, result->index()};
    offsets_[result] = offsets_[pointer.argument()] = merge(pointer.argument(), [&](Value* ObjectOffset::* field) {
      return parts.emplace_back(Part{pointer, addCarried(loop, of(pointer.initial()).*field), field})
          .carried.argument();
    });
  }
  visit(loop.region());
  for (const auto& [pointer, carried, field] : parts) {
    carried.setNext(of(pointer.next()).*field);
    offsets_[pointer.result()].*field = carried.result();
  }
}

}  // namespace unweave::autodiff
