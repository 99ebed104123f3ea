#include "autodiff/host/Rerun.h"

namespace unweave::autodiff {

using namespace ir;

Values scalarsAmong(Values values) {
  std::erase_if(values, [](const Value* value) { return value->type() == Type::Ptr; });
  return values;
}

void Rerun::emit(const Builder& at, const Region& region, const Locations& locations, const Objects& wanted) {
  std::vector<Op*> ops = region.ops();
  std::vector<Objects> wantedAfter(ops.size(), wanted);
  for (size_t i = ops.size(); i-- > 1;) wantedAfter[i - 1] = needs_.before(*ops[i], wantedAfter[i]);
  for (size_t i = 0; i < ops.size(); ++i) emit(at, *ops[i], locations, wantedAfter[i]);
}

void Rerun::emit(const Builder& where, const Op& op, const Locations& locations, const Objects& wanted) {
  Builder at = where.at(op.location);
  if (op.is(Opcode::If)) {
    emitIf(at, op, locations, wanted);
  } else if (op.is(Opcode::Loop)) {
    emitLoop(at, op, locations, wanted);
  } else if (auto recalled = recalled_.find(&op); recalled != recalled_.end()) {
    values.map(op.result(), values[recalled->second]);
  } else if (op.isPure() || op.is(Opcode::Load)) {
    if (op.result()->type() != Type::Ptr) emitWithAddresses(at, op, locations);
  } else {
    Locations moved = locations;
    if (onAction) onAction(at, op, moved);
    if (!(needs_.writtenBy(op) & wanted).empty()) emitWithAddresses(at, op, moved);
  }
}

void Rerun::emitWithAddresses(const Builder& at, const Op& op, const Locations& locations) {
  bool isLaunch = op.is(Opcode::Launch);
  for (Value* pointer : isLaunch ? freeValues(op.region()) : op.operands()) {
    if (pointer->type() != Type::Ptr || pointer->isLiteral()) continue;
    Value* address = locations.address(at, placeOf(pointer));
    if (isLaunch && offsets_.isRestricted(op)) address = at.emit(Opcode::Restrict, {address});
    if (address->name.empty() && !address->isLiteral()) address->name = pointer->name;
    values.map(pointer, address);
  }
  Op& copy = values.clone(op, at);
  if (isLaunch) launches[&op] = &copy;
}

void Rerun::emitIf(const Builder& at, const Op& branch, const Locations& locations, const Objects& wanted) {
  Op& copy = at.createIf(values[branch.operand(0)]);
  for (unsigned side : {0, 1}) emit(Builder::atEnd(copy.region(side)), branch.region(side), locations, wanted);
  for (const Value* result : scalarsAmong(branch.results())) {
    auto yielded = [&](unsigned side) { return values[branch.region(side).yield().operand(result->index())]; };
    Value* merged = addIfResult(copy, yielded(0), yielded(1));
    merged->name = result->name;
    values.map(result, merged);
  }
}

Op& Rerun::emitLoop(const Builder& at, const Op& loop, const Locations& locations, const Objects& wanted) {
  Op& copy = at.createLoop(values[loop.operand(0)]);
  const Region& body = loop.region();
  Values arguments = scalarsAmong(body.arguments());
  for (const Value* argument : arguments) {
    Carried carried = addCarried(copy, values[loop.operand(argument->index() + 1)]);
    carried.argument()->name = carried.result()->name = argument->name;
    values.map(argument, carried.argument());
    values.map(loop.result(argument->index()), carried.result());
  }
  emit(Builder::atEnd(copy.region()), body, locations, needs_.before(loop, wanted));
  copy.region().yield().setOperand(0, values[body.yield().operand(0)]);
  for (size_t i = 0; i < arguments.size(); ++i)
    Carried{copy, i}.setNext(values[body.yield().operand(arguments[i]->index() + 1)]);
  return copy;
}

}  // namespace unweave::autodiff
