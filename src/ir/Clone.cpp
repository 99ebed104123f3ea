#include "ir/Clone.h"

namespace unweave::ir {

Value* Cloner::operator[](Value* value) const {
  if (value->isConstant()) return target_->constant(value->type(), value->bits());
  if (value->isUndefined()) return target_->undefined(value->type());
  auto found = mapping_.find(value);
  return found == mapping_.end() ? value : found->second;
}

Op& Cloner::clone(const Op& op, const Builder& at) {
  Op& copy = at.at(op.location).create(op.opcode(), {}, {}, op.attributes);
  for (Value* operand : op.operands()) copy.addOperand((*this)[operand]);
  auto pair = [&](const Value* original, Value* twin) {
    twin->name = original->name;
    map(original, twin);
  };
  for (const auto& region : op.regions()) {
    Region& twin = copy.addRegion();
    twin.yield().location = region->yield().location;
    for (const Value* argument : region->arguments()) pair(argument, twin.addArgument(argument->type()));
    for (Value* yielded : inlineRegion(*region, Builder::atEnd(twin))) twin.yield().addOperand(yielded);
  }
  for (const Value* result : op.results()) pair(result, copy.addResult(result->type()));
  return copy;
}

Values Cloner::inlineRegion(const Region& region, const Builder& at) {
  for (const Op* op : region.ops()) clone(*op, at);
  Values yielded;
  for (Value* value : region.yield().operands()) yielded.push_back((*this)[value]);
  return yielded;
}

std::unique_ptr<Function> clone(const Function& function) {
  auto copy = std::make_unique<Function>(function.kind, function.name);
  copy->location = function.location;
  copy->blockShape = function.blockShape;
  Cloner cloner(*copy);
  for (size_t i = 0; i < function.numParameters(); ++i) {
    const Value* parameter = function.parameter(i);
    cloner.map(parameter, copy->addParameter(parameter->type(), parameter->name, function.buffer(i), function.role(i)));
  }
  cloner.inlineRegion(function.body(), Builder::atEnd(copy->body()));
  return copy;
}

}  // namespace unweave::ir
