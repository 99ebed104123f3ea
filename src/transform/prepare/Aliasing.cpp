#include "transform/prepare/Aliasing.h"

#include <algorithm>

#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"

namespace unweave::transform {
namespace {

using namespace ir;

void failAtNullAccesses(Function& entry, const Aliasing& aliasing) {
  analysis::PointsTo pointsTo(entry);
  for (Op* access : collect(entry.body(), &Op::isAccess)) {
    const Value* object = pointsTo.of(access->operand(0)).single();
    if (!object || !object->isArgument() || aliasing.bufferOf[object->index()] != Aliasing::Null) continue;
    Builder(*access).create(Opcode::Fail, {}, {}, {.text = "access through '" + object->name + "', which is null"});
    Values results;
    for (const Value* result : access->results()) results.push_back(entry.constant(result->type(), 0));
    access->replaceWith(results);
  }
}

}  // namespace

void specializeOnAliasing(Function& entry, const Aliasing& aliasing) {
  if (std::ranges::count(aliasing.bufferOf, Aliasing::Null) != 0) failAtNullAccesses(entry, aliasing);
  for (Value* parameter : entry.body().arguments()) {
    if (parameter->type() != Type::Ptr) continue;
    unsigned buffer = aliasing.bufferOf[parameter->index()];
    if (buffer != parameter->index())
      parameter->replaceUsesWith(buffer == Aliasing::Null ? entry.constant(Type::Ptr, 0) : entry.parameter(buffer));
    BufferInfo& info = entry.buffer(parameter->index());
    info.noAlias = true;
    for (unsigned& target : info.pointsInto) target = aliasing.bufferOf[target];
  }
  for (const auto& [index, layout] : aliasing.layouts) entry.buffer(index).layout = layout;
}

}  // namespace unweave::transform
