#include "autodiff/host/Checkpoints.h"

#include "analysis/control/Loops.h"
#include "ir/Idioms.h"
#include "rewrite/build/Binomial.h"
#include "rewrite/build/Iterations.h"

namespace unweave::autodiff {

using namespace ir;

Value* Checkpoints::Column::load(const Builder& at, Value* slot) const {
  Type type = variable.type();
  return at.resize(at.load(storedType(type), at.ptrAdd(array, slot, byteSize(type))), type, false);
}

void Checkpoints::Column::save(const Builder& at, Value* slot) const {
  Type type = variable.type();
  at.store(at.ptrAdd(array, slot, byteSize(type)), at.resize(variable.get(at), storedType(type), false));
}

Checkpoints::Checkpoints(const Builder& at, BackwardFunction& backward, const Op& loop, const Locations& outside,
                         ObjectMemory::Scope& scope)
    : backward_(backward),
      loop_(loop),
      versions_(backward, backward.needs().ofSweep(loop) & backward.needs().writtenBy(loop), outside),
      iterations_(rewrite::countIterations(versions_.survey(at, loop), Type::I64)),
      top_(backward.variables.declare(Type::I64, "top")),
      position_(backward.variables.declare(Type::I64, "iteration")) {
  for (const Value* argument : scalarsAmong(loop.region().arguments())) {
    if (analysis::inductionOf(argument)) continue;
    rewrite::Variable scalar =
        scalars_.emplace_back(argument, backward.variables.declare(argument->type(), argument->name)).second;
    scalar.set(at, backward.rerun.values[loop.operand(argument->index() + 1)]);
    columns_.push_back({scalar});
  }
  for (const rewrite::Variable& variable : versions_.state()) columns_.push_back({variable});
  // Whether the function takes a budget does not depend on what its loops save.
  backward.budgetForLoop();
  if (columns_.empty()) return;
  columns_.insert(columns_.begin(), {position_});

  slots_ = countSlots(at);
  Expr slots(at, slots_);
  versions_.allocate(at, slots - 1, scope);
  Value* first = at.zero(Type::I64);
  position_.set(at, first);
  top_.set(at, first);
  for (Column& column : columns_) {
    int size = static_cast<int>(byteSize(column.variable.type()));
    column.array = scope.allocate(at, slots * size, "saved_" + column.variable.name(), {.stride = size});
    column.save(at, first);
  }
}

/// One for every state if their versions fit. Otherwise each is taken to need a version of every object that moves.
Value* Checkpoints::countSlots(const Builder& at) const {
  unsigned scalarBytes = 0;
  for (const Column& column : columns_) scalarBytes += byteSize(column.variable.type());
  Expr states = Expr(at, iterations_) + 1, budget(at, backward_.budgetForLoop());
  Expr allFit = states * scalarBytes + states.with(versions_.bytesForAll(at)) <= budget;
  Expr affordable = (budget / (budget.with(versions_.bytesForOne(at)) + scalarBytes)).apply(Opcode::SMax, 2);
  Value* slots =
      select(allFit.with(backward_.keepsAllStates(at, loop_, allFit)), states, affordable.apply(Opcode::SMin, states));
  slots->name = "slots";
  return slots;
}

Locations Checkpoints::runToEnd(const Builder& at, const Objects& wanted) {
  if (columns_.empty()) {
    Locations outside = versions_.locations(at);
    backward_.rerun.emitLoop(at, loop_, outside, wanted);
    return outside;
  }
  approach(at, iterations_, wanted);
  pop(at);
  return versions_.locations(at);
}

Locations Checkpoints::stateAt(const Builder& at, Value* iteration) {
  if (!columns_.empty()) approach(at, iteration, backward_.needs().ofSweep(loop_));
  setArguments(at, iteration);
  Locations locations = versions_.locations(at);
  for (auto [object, test] : versions_.appendOnly()) locations.appendOnly[object] = test;
  return locations;
}

void Checkpoints::pop(const Builder& at) const { top_.set(at, Expr(at, top_.get(at)) - 1); }

/// Leaves the state before the goal on top, and in the variables.
void Checkpoints::approach(const Builder& at, Value* goal, const Objects& wanted) {
  for (const Column& column : columns_) column.variable.set(at, column.load(at, top_.get(at)));
  auto isShort = [&](const Builder& b) { return b.emit(Opcode::SLt, {position_.get(b), goal}); };
  Op& loop = at.createLoop(isShort(at));
  Builder inside = Builder::atEnd(loop.region());
  advance(inside, goal, wanted);
  loop.region().yield().setOperand(0, isShort(inside));
}

/// Runs on as far as the schedule says, and saves that state in the next slot.
void Checkpoints::advance(const Builder& at, Value* goal, const Objects& wanted) {
  Expr slot = Expr(at, top_.get(at)) + 1;
  Value* from = position_.get(at);
  Value* stop = rewrite::emitNextCheckpoint(at, from, goal, slot.with(slots_) - slot);
  versions_.share(at);
  at.forRange(from, stop, slot.like(1), [&](const Builder& inside, Value* iteration) {
    iteration->name = "iteration";
    setArguments(inside, iteration);
    const Region& body = loop_.region();
    versions_.rerun(inside, body, wanted);
    for (const auto& [argument, scalar] : scalars_)
      scalar.set(inside, backward_.rerun.values[body.yield().operand(argument->index() + 1)]);
  });
  position_.set(at, stop);
  for (const Column& column : columns_) column.save(at, slot);
  top_.set(at, slot);
}

void Checkpoints::setArguments(const Builder& at, Value* iteration) const {
  Cloner& values = backward_.rerun.values;
  auto next = scalars_.begin();
  for (const Value* argument : scalarsAmong(loop_.region().arguments())) {
    auto counter = analysis::inductionOf(argument);
    Value* value = counter ? rewrite::valueInIteration(at, *counter, values[counter->carried.initial()],
                                                       values[counter->step], iteration)
                           : next++->second.get(at);
    value->name = argument->name;
    values.map(argument, value);
  }
}

}  // namespace unweave::autodiff
