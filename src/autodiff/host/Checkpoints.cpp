#include "autodiff/host/Checkpoints.h"

#include "analysis/Binomial.h"
#include "analysis/Loops.h"
#include "ir/Expr.h"
#include "ir/Stored.h"

namespace unweave::autodiff {

using namespace ir;

Value* Checkpoints::Column::load(const Builder& at, Value* slot) const {
  return at.resize(at.load(storedType(type), at.ptrAdd(array, slot, byteSize(type))), type, false);
}

void Checkpoints::Column::store(const Builder& at, Value* slot, Value* value) const {
  at.store(at.ptrAdd(array, slot, byteSize(type)), at.resize(value, storedType(type), false));
}

Checkpoints::Checkpoints(const Builder& at, Setting setting, Value* states, Value* budget, Memory::Scope& scope)
    : setting_(std::move(setting)), top_(setting_.variables.declare(Type::I64, "top")) {
  Expr slotBytes(at, at.integer(Type::I64, byteSize(iterations_.type)));
  for (const Value* argument : scalarsAmong(setting_.loop.region().arguments())) {
    if (analysis::inductionOf(argument)) continue;
    scalars_.emplace_back(argument, Column{argument->type()});
    slotBytes = slotBytes + byteSize(argument->type());
  }
  if (isEmpty()) return;
  for (unsigned object : setting_.saved) {
    Expr bytes(at, setting_.memory[object].bytes);
    arrays_[object].second = (bytes + (kAllocationAlignment - 1)).apply(Opcode::And, -kAllocationAlignment);
    slotBytes = slotBytes + bytes.with(arrays_[object].second);
  }
  Expr affordable = (Expr(at, budget) / slotBytes).apply(Opcode::SMax, 2);
  Expr slots = affordable.apply(Opcode::SMin, affordable.with(states).apply(Opcode::SMax, 1));
  slots_ = slots;
  slots_->name = "slots";

  Value* first = at.zero(Type::I64);
  auto start = [&](Column& column, const std::string& name, Value* value) {
    int size = static_cast<int>(byteSize(column.type));
    column.array = scope.allocate(at, slots * size, "saved_" + name, {.stride = size});
    column.store(at, first, value);
  };
  start(iterations_, "iteration", first);
  for (auto& [argument, column] : scalars_)
    start(column, argument->name, setting_.rerun.values[setting_.loop.operand(argument->index() + 1)]);
  for (auto& [object, array] : arrays_) {
    Memory::Object saved = setting_.memory[object];
    saved.name = "saved_" + saved.name;
    array.first = scope.allocate(at, saved, slots * slots.with(array.second));
  }
  copyObjects(at, locationsIn(at, first), setting_.outside);
  top_.set(at, first);
}

Locations Checkpoints::seek(const Builder& at, Value* iteration) {
  if (!isEmpty()) {
    auto isShort = [&](const Builder& b) { return b.emit(Opcode::SLt, {iterations_.load(b, top_.get(b)), iteration}); };
    Op& approach = at.createLoop(isShort(at));
    Builder inside = Builder::atEnd(approach.region());
    advance(inside, iteration);
    approach.region().yield().setOperand(0, isShort(inside));
  }
  setArguments(at, iteration, loadScalars(at, top_.get(at)));
  return locationsIn(at, top_.get(at));
}

void Checkpoints::pop(const Builder& at) const { top_.set(at, Expr(at, top_.get(at)) - 1); }

/// Copies the state on top to the next slot, and runs it there as far as the schedule says.
void Checkpoints::advance(const Builder& at, Value* goal) {
  Expr below(at, top_.get(at)), slot = below + 1;
  Value* from = iterations_.load(at, below);
  Value* stop = analysis::emitNextCheckpoint(at, from, goal, slot.with(slots_) - slot);
  Locations locations = locationsIn(at, slot);
  copyObjects(at, locations, locationsIn(at, below));

  Values initial = loadScalars(at, below), results;
  at.forRange(from, stop, slot.like(1), [&](const Builder& inside, Value* iteration) {
    iteration->name = "iteration";
    std::vector<Carried> carried;
    Values arguments;
    for (Value* value : initial) {
      arguments.push_back(carried.emplace_back(addCarried(*inside.position().parentOp(), value)).argument());
      results.push_back(carried.back().result());
    }
    setArguments(inside, iteration, arguments);
    const Region& body = setting_.loop.region();
    setting_.rerun.emit(inside, body, locations, setting_.needed);
    for (size_t i = 0; i < carried.size(); ++i)
      carried[i].setNext(setting_.rerun.values[body.yield().operand(scalars_[i].first->index() + 1)]);
  });
  for (size_t i = 0; i < results.size(); ++i) scalars_[i].second.store(at, slot, results[i]);
  iterations_.store(at, slot, stop);
  top_.set(at, slot);
}

void Checkpoints::setArguments(const Builder& at, Value* iteration, const Values& scalars) const {
  Cloner& values = setting_.rerun.values;
  auto next = scalars.begin();
  for (const Value* argument : scalarsAmong(setting_.loop.region().arguments())) {
    auto counter = analysis::inductionOf(argument);
    Value* value = counter ? analysis::valueInIteration(at, *counter, values[counter->carried.initial()],
                                                        values[counter->step], iteration)
                           : *next++;
    value->name = argument->name;
    values.map(argument, value);
  }
}

Values Checkpoints::loadScalars(const Builder& at, Value* slot) const {
  Values values;
  for (const auto& [argument, column] : scalars_) values.push_back(column.load(at, slot));
  return values;
}

Locations Checkpoints::locationsIn(const Builder& at, Value* slot) const {
  Locations locations = setting_.outside;
  for (const auto& [object, array] : arrays_) {
    locations.starts[object] = at.ptrAdd(array.first, at.emit(Opcode::Mul, {slot, array.second}), 1);
    locations.pinned.erase(object);
  }
  return locations;
}

void Checkpoints::copyObjects(const Builder& at, const Locations& to, const Locations& from) const {
  for (unsigned object : setting_.saved)
    at.create(Opcode::Copy, {to.starts[object], from.starts[object], setting_.memory[object].bytes});
}

}  // namespace unweave::autodiff
