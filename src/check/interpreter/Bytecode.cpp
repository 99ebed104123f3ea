#include "check/interpreter/Bytecode.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/control/Slice.h"
#include "analysis/control/Waits.h"
#include "ir/Evaluate.h"

namespace unweave::check {
namespace {

using enum ir::Opcode;

std::vector<size_t> steeringArguments(const ir::Op& loop) {
  analysis::Slice slice(loop.region());
  ir::walk(loop.region(), [&](const ir::Op& op) {
    if (!op.isPure() && !op.is(Yield)) slice.add(op);
  });
  slice.add(loop.region().yield().operand(0));
  std::vector<size_t> steering;
  for (const ir::Value* argument : loop.region().arguments())
    if (slice.contains(argument)) steering.push_back(argument->index());
  return steering;
}

class Lowering {
 public:
  explicit Lowering(Bytecode& program) : bytecode_(program) {}

  void placeLiterals(const ir::Region& kernel) {
    ir::walk(kernel, [&](const ir::Op& op) {
      for (const ir::Value* value : op.operands())
        if (value->isLiteral() && slots_.emplace(value, bytecode_.literals.size()).second)
          bytecode_.literals.push_back(value->bits());
    });
  }

  /// The region's own values take the registers from `next` on, and its nested regions share those that follow.
  Body lower(const ir::Region& region, Slot next) {
    Body body;
    for (const ir::Value* argument : region.arguments()) {
      body.arguments.push_back(slots_[argument] = next++);
      body.nextArguments.push_back(next++);
    }
    for (const ir::Op& op : region)
      for (const ir::Value* result : op.results()) slots_[result] = next++;
    bytecode_.registerCount = std::max<size_t>(bytecode_.registerCount, next);

    for (const ir::Op* op : region.ops()) body.instructions.push_back(lower(*op, next));
    body.yielded = slotsOf(region.yield().operands());
    body.holdsBarrier = std::ranges::any_of(body.instructions, &Instruction::holdsBarrier);
    return body;
  }

 private:
  Instruction lower(const ir::Op& op, Slot next) {
    Instruction instruction{&op, slotsOf(op.operands()), slotsOf(op.results())};
    instruction.isEvaluable = ir::isEvaluable(op);
    instruction.isCollective = op.has(ir::trait::Convergent | ir::trait::Allocates) && !op.is(InStepMax);
    instruction.holdsBarrier = op.is(Barrier) || op.is(BarrierCount);
    for (const auto& region : op.regions()) {
      const Body& body = instruction.bodies.emplace_back(lower(*region, next));
      instruction.isCollective |= std::ranges::any_of(body.instructions, &Instruction::isCollective);
      instruction.holdsBarrier |= body.holdsBarrier;
    }
    if (op.is(Loop)) instruction.bodies[0].steering = steeringArguments(op);
    return instruction;
  }

  std::vector<Slot> slotsOf(const ir::Values& values) const {
    std::vector<Slot> slots;
    for (const ir::Value* value : values) slots.push_back(slots_.at(value));
    return slots;
  }

  Bytecode& bytecode_;
  std::unordered_map<const ir::Value*, Slot> slots_;
};

}  // namespace

Bytecode::Bytecode(const ir::Function& kernel) : kernel(&kernel), hasSpinWait(analysis::hasSpinWait(kernel.body())) {
  Lowering lowering(*this);
  lowering.placeLiterals(kernel.body());
  body = lowering.lower(kernel.body(), literals.size());
}

}  // namespace unweave::check
