#include "transform/grid/Levels.h"

#include <algorithm>

#include "analysis/index/Invariants.h"
#include "ir/Builder.h"

namespace unweave::transform::grid {

using namespace ir;

bool endsPhase(const Op& op) {
  return op.is(Opcode::GridBarrier) || (op.is(Opcode::Loop) && op.hasFlag(flag::Evaluated));
}

Levels::Levels(const Op& launch) : kernel_(launch.region()) {
  for (const Op* op : collect(kernel_, endsPhase))
    for (; op != &launch; op = op->parentOp()) splitting_.insert(op);
  assumeKnown(kernel_);
  for (size_t count = -1; count != known_.size();) {
    count = known_.size();
    walk(kernel_, [&](Op& op) { dropUnknown(op); });
  }
}

bool Levels::hostDecides(const Op& control) const {
  return isKnownToHost(control.operand(0)) &&
         (control.is(Opcode::If) || isKnownToHost(control.region().yield().operand(0)));
}

void Levels::assumeKnown(const Region& region) {
  for (const Value* argument : region.arguments()) known_.insert(argument);
  for (const Op& op : region) {
    if (!splits(op) && !analysis::canRunOnHost(op)) continue;
    for (const Value* result : op.results()) known_.insert(result);
    for (const auto& nested : op.regions()) assumeKnown(*nested);
  }
}

void Levels::dropUnknown(Op& op) {
  auto dependsOn = [&](const Value* value, const Values& inputs) {
    if (!std::ranges::all_of(inputs, [&](const Value* input) { return isKnownToHost(input); })) known_.erase(value);
  };
  for (const Value* result : op.results()) {
    size_t i = result->index();
    if (op.is(Opcode::Loop)) {
      Carried carried{op, i};
      dependsOn(carried.argument(), {carried.initial(), carried.next()});
      dependsOn(result, {carried.argument(), op.operand(0), op.region().yield().operand(0)});
    } else if (op.is(Opcode::If)) {
      dependsOn(result, {op.operand(0), op.region(0).yield().operand(i), op.region(1).yield().operand(i)});
    } else {
      dependsOn(result, op.operands());
    }
  }
}

}  // namespace unweave::transform::grid
