#include "analysis/control/Uniformity.h"

#include <algorithm>

#include "analysis/control/Slice.h"
#include "ir/Builder.h"

namespace unweave::analysis {

using namespace ir;

Uniformity::Uniformity(const Function& function, Group group) : group_(group) {
  size_t known = 0;
  do {
    known = varying_.size();
    walk(function.body(), [&](Op& op) {
      for (size_t i = 0; i < op.numResults(); ++i) {
        if (op.is(Opcode::Loop)) {
          Carried carried{op, i};
          if (!isUniform(carried.initial()) || !isUniform(carried.next())) varying_.insert(carried.argument());
        }
        if (isUniform(op.result(i)) && varies(op, i)) varying_.insert(op.result(i));
      }
    });
  } while (varying_.size() != known);
}

bool Uniformity::varies(const Op& op, size_t result) const {
  auto anyOperandVaries = [&] { return !std::ranges::all_of(op.operands(), [&](Value* v) { return isUniform(v); }); };
  bool inStep = group_ == Group::InStep;
  if (op.isAtomic() || op.hasFlag(flag::Volatile)) return true;
  switch (op.opcode()) {
    case Opcode::ThreadIdx: return !op.function().blockShape || (*op.function().blockShape)[op.attributes.axis] != 1;
    case Opcode::Local: return true;
    case Opcode::BarrierCount: return false;
    case Opcode::Surrogate: return !isUniform(op.operand(0));
    case Opcode::InStepMax: return !inStep && anyOperandVaries();
    case Opcode::ActiveMask: return !inStep;
    case Opcode::Ballot: return !inStep || !isUniform(op.operand(0));
    case Opcode::ShuffleIndex:
      return !inStep || op.hasFlag(flag::Transposed) || !isUniform(op.operand(0)) || !isUniform(op.operand(2)) ||
             !op.operand(3)->is(32);
    case Opcode::Pop: return pushFor(op) && !isUniform(pushFor(op)->operand(result + 1));
    case Opcode::Loop: return !hasUniformCondition(op) || !isUniform(op.region().argument(result));
    case Opcode::If: {
      const Value *a = op.region(0).yield().operand(result), *b = op.region(1).yield().operand(result);
      bool agree = a == b || a->isUndefined() || b->isUndefined();
      return !isUniform(a) || !isUniform(b) || (!agree && !hasUniformCondition(op));
    }
    default: return op.has(trait::Convergent) || anyOperandVaries();
  }
}

bool Uniformity::hasUniformCondition(const Op& op) const {
  return isUniform(op.operand(0)) && (!op.is(Opcode::Loop) || isUniform(op.region().yield().operand(0)));
}

bool Uniformity::isReachedUniformly(const Op& op) const {
  for (const Op* outer = op.parentOp(); outer && !outer->is(Opcode::Launch); outer = outer->parentOp())
    if (!hasUniformCondition(*outer)) return false;
  return true;
}

}  // namespace unweave::analysis
