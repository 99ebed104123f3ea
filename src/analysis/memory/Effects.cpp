#include "analysis/memory/Effects.h"

#include <algorithm>

#include "analysis/memory/PointsTo.h"

namespace unweave::analysis {

using namespace ir;

namespace {

unsigned alignmentOf(const Op& access) {
  return access.attributes.align != 0 ? access.attributes.align : byteSize(accessedType(access));
}

}  // namespace

std::vector<BufferEffects> bufferEffects(const Function& function) {
  PointsTo pointsTo(function);
  std::vector<BufferEffects> effects(function.numParameters());
  std::vector<bool> hasOtherAccess(effects.size());

  auto record = [&](const Op& op, const MemoryEffect& effect) {
    const PointsToSet& address = pointsTo.of(effect.pointer);
    bool reads = effect.reads && !(op.isAtomic() && op.result()->isUnused());
    // Most pointers that are printed are not followed.
    bool isAnywhere = address.isUnknown && !op.is(Opcode::Print);
    for (const Value* parameter : function.body().arguments()) {
      bool isNamed = address.contains(parameter);
      if (parameter->type() != Type::Ptr || (!isNamed && !isAnywhere)) continue;
      BufferEffects& buffer = effects[parameter->index()];
      if (effect.writes && !buffer.isWritten) buffer.firstWrite = op.location;
      buffer.isRead |= reads;
      buffer.isWritten |= effect.writes;
      if (isNamed && op.isAccess()) buffer.alignment = std::max(buffer.alignment, alignmentOf(op));
      if (reads || !op.is(Opcode::AtomicAdd) || isAnywhere) hasOtherAccess[parameter->index()] = true;
    }
  };

  walk(function.body(), [&](const Op& op) {
    for (const MemoryEffect& effect : memoryEffectsOf(op)) record(op, effect);
  });
  for (size_t i = 0; i < effects.size(); ++i) effects[i].isOnlyAddedTo = effects[i].isWritten && !hasOtherAccess[i];
  return effects;
}

}  // namespace unweave::analysis
