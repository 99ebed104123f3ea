#include "cpu/plan/Sharing.h"

#include <algorithm>
#include <cmath>

#include "analysis/control/Loops.h"
#include "analysis/memory/Effects.h"
#include "cpu/plan/Addressing.h"

namespace unweave::cpu {

using namespace ir;

namespace {

constexpr double kGuessedTripCount = 32;
constexpr double kGuessedShareOfBorder = 1.0 / 128;

bool staysInBlock(const analysis::PointsToSet& address) {
  return !address.isUnknown && std::ranges::none_of(address.targets, analysis::isGlobal, &analysis::Target::object);
}

/// Whether `op` could tell a copy of the parameter's buffer from the original, or hand it to another worker.
bool revealsAddress(const Op& op, const Value* parameter, const analysis::PointsTo& pointsTo) {
  auto pointsThere = [&](const Value* value) { return pointsTo.of(value).contains(parameter); };
  if (op.stores()) return pointsThere(op.operand(1)) && !staysInBlock(pointsTo.of(op.operand(0)));
  if (op.info().shape != Shape::IntCompare) return op.is(Opcode::PtrToInt) && pointsThere(op.operand(0));
  auto isElsewhere = [&](const Value* value) {
    return !value->isLiteral() && pointsTo.of(value).single() != parameter;
  };
  return std::ranges::any_of(op.operands(), pointsThere) && std::ranges::any_of(op.operands(), isElsewhere);
}

/// Copies are merged as arrays of aligned numbers, which the fields of a packed struct may straddle.
bool isPacked(const Layout& layout) {
  return std::ranges::any_of(layout.fields, [&](const Layout::Field& field) {
    return (field.offset | layout.size) % byteSize(field.type) != 0;
  });
}

bool canBeCopied(const Function& kernel, const Value* parameter, const analysis::PointsTo& pointsTo) {
  const BufferInfo& buffer = kernel.buffer(parameter->index());
  return !isReachedThroughMemory(parameter) && buffer.noAlias && !isPacked(buffer.layout) &&
         collect(kernel.body(), [&](const Op& op) { return revealsAddress(op, parameter, pointsTo); }).empty();
}

/// Integers give the same sum or maximum in any order.
bool commutes(const Op& atomic) {
  bool replaces = atomic.is(Opcode::AtomicExchange) || atomic.is(Opcode::AtomicCas);
  return !replaces && atomic.result()->isUnused() && !isFloat(atomic.result()->type());
}

}  // namespace

double frequencyOf(const Op& op) { return std::pow(kGuessedTripCount, analysis::loopDepth(op)); }

Sharing analyseSharing(const Function& kernel, const analysis::PointsTo& pointsTo) {
  Sharing sharing;
  auto atomics = collect(kernel.body(), [](const Op& op) { return op.isAtomic(); });
  walk(kernel.body(), [&](const Op& op) {
    sharing.dependsOnOrder |= op.hasFlag(flag::Volatile) && !staysInBlock(pointsTo.of(op.operand(0)));
  });
  if (atomics.empty()) return sharing;
  for (const Op* atomic : atomics)
    if (isExclusive(*atomic) || staysInBlock(pointsTo.of(atomic->operand(0)))) sharing.withinWorker.insert(atomic);

  auto effects = analysis::bufferEffects(kernel);
  for (const Value* parameter : kernel.body().arguments()) {
    if (!effects[parameter->index()].isOnlyAddedTo || !canBeCopied(kernel, parameter, pointsTo)) continue;
    auto additions = atomics;
    std::erase_if(additions, [&](const Op* op) { return !pointsTo.of(op->operand(0)).contains(parameter); });
    SummedBuffer buffer{parameter->index(), additions.front()->result()->type(), 0};
    if (std::ranges::any_of(additions, [&](const Op* op) { return op->result()->type() != buffer.type; })) continue;
    for (const Op* addition : additions) {
      if (sharing.withinWorker.contains(addition) || !pointsTo.of(addition->operand(0)).single()) continue;
      sharing.summedInto[addition] = buffer.parameter;
      buffer.additions += frequencyOf(*addition) * (addition->hasFlag(flag::AtBorder) ? kGuessedShareOfBorder : 1);
    }
    if (buffer.additions != 0) sharing.summed.push_back(buffer);
  }
  for (const Op* atomic : atomics)
    sharing.dependsOnOrder |=
        !sharing.withinWorker.contains(atomic) && !sharing.summedInto.contains(atomic) && !commutes(*atomic);
  return sharing;
}

}  // namespace unweave::cpu
