#include "ir/Memory.h"

namespace unweave::ir {

std::vector<MemoryEffect> memoryEffectsOf(const Op& op) {
  if (!op.has(trait::Reads | trait::Writes)) return {};
  if (op.isAccess()) return {effectOf(op)};
  std::vector<MemoryEffect> effects;
  for (size_t i = 0; i < op.operands().size(); ++i) {
    const OperandInfo& operand = op.info().operands.at(op.has(trait::Variadic) ? 0 : i);
    if (operand.effects == trait::None || op.operand(i)->type() != Type::Ptr) continue;
    effects.push_back({.pointer = op.operand(i),
                       .reads = (operand.effects & trait::Reads) != 0,
                       .writes = (operand.effects & trait::Writes) != 0,
                       .length = operand.length ? op.operand(*operand.length) : nullptr});
  }
  return effects;
}

MemoryEffect effectOf(const Op& access) {
  return {access.operand(0), access.loads(), access.stores(), byteSize(accessedType(access))};
}

Type accessedType(const Op& access) { return (access.is(Opcode::Load) ? access.result() : access.operand(1))->type(); }

}  // namespace unweave::ir
