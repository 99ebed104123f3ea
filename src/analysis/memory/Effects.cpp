#include "analysis/memory/Effects.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/memory/PointsTo.h"

namespace unweave::analysis {

using namespace ir;

namespace {

unsigned alignmentOf(const Op& access) {
  return access.attributes.align != 0 ? access.attributes.align : byteSize(accessedType(access));
}

/// Whether `op` polls memory: it looks for a value that another thread will put there.
bool polls(const Op& op) {
  if (op.is(Opcode::Load)) return op.hasFlag(flag::Volatile);
  if (op.is(Opcode::AtomicCas) || op.is(Opcode::AtomicExchange) || op.is(Opcode::AtomicOr))
    return op.operand(1)->isConstant();
  return op.isAtomic() && op.operand(1)->is(0);
}

/// Whether `value` depends on a poll inside `body`.
bool dependsOnPoll(const Value* value, const Region& body, std::unordered_set<const Value*>& seen) {
  if (value->isLiteral() || !body.defines(value) || !seen.insert(value).second) return false;
  auto depends = [&](const Value* other) { return dependsOnPoll(other, body, seen); };
  if (value->isArgument()) return depends(value->region()->yield().operand(value->index() + 1));
  const Op& op = *value->op();
  return polls(op) || std::ranges::any_of(op.operands(), depends) ||
         std::ranges::any_of(op.regions(), [&](const auto& region) {
           return std::ranges::any_of(region->yield().operands(), depends);
         });
}

}  // namespace

std::vector<BufferEffects> bufferEffects(const Function& function) {
  PointsTo pointsTo(function);
  std::vector<BufferEffects> effects(function.numParameters());
  std::vector<bool> hasOtherAccess(effects.size());

  auto record = [&](const Op& op, const Value* pointer, bool reads, bool writes) {
    const PointsToSet& address = pointsTo.of(pointer);
    for (const Value* parameter : function.body().arguments()) {
      bool isNamed = address.contains(parameter);
      if (parameter->type() != Type::Ptr || (!isNamed && !address.isUnknown)) continue;
      BufferEffects& buffer = effects[parameter->index()];
      if (writes && !buffer.isWritten) buffer.firstWrite = op.location;
      buffer.isRead |= reads;
      buffer.isWritten |= writes;
      if (isNamed && !op.has(trait::HostOnly)) buffer.alignment = std::max(buffer.alignment, alignmentOf(op));
      if (reads || !op.is(Opcode::AtomicAdd) || address.isUnknown) hasOtherAccess[parameter->index()] = true;
    }
  };

  walk(function.body(), [&](const Op& op) {
    if (op.has(trait::Reads | trait::Writes)) {
      bool reads = op.is(Opcode::Load) || (op.isAtomic() && !op.result()->isUnused());
      record(op, op.operand(0), reads, op.has(trait::Writes));
    } else if (op.is(Opcode::Copy) || op.is(Opcode::Fill)) {
      record(op, op.operand(0), false, true);
      if (op.is(Opcode::Copy)) record(op, op.operand(1), true, false);
    } else if (op.is(Opcode::Print)) {
      for (const Value* operand : op.operands())
        for (const Target& target : pointsTo.of(operand).targets)
          if (target.object->isArgument()) effects[target.object->index()].isRead = true;
    }
  });
  for (size_t i = 0; i < effects.size(); ++i) effects[i].isOnlyAddedTo = effects[i].isWritten && !hasOtherAccess[i];
  return effects;
}

bool hasSpinWait(const Region& kernel) {
  return std::ranges::any_of(collect(kernel, Opcode::Loop), [](const Op* loop) {
    std::unordered_set<const Value*> seen;
    return dependsOnPoll(loop->region().yield().operand(0), loop->region(), seen);
  });
}

}  // namespace unweave::analysis
