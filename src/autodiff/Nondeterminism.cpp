#include "autodiff/Nondeterminism.h"

#include <algorithm>

#include "analysis/control/Waits.h"
#include "analysis/memory/ProgramOrder.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::Target;

namespace {

bool isUsedAtomic(const Op& op) { return op.isAtomic() && !op.result()->isUnused(); }

/// Adds the objects that a pointer may lead to, or whose addresses an integer is a sum of.
void addObjectsIn(const Value* value, const analysis::PointsTo& pointsTo, std::set<const Value*>& objects,
                  unsigned depth = 0) {
  constexpr unsigned kDeepest = 4;
  for (const Target& target : pointsTo.of(value).targets) objects.insert(target.object);
  const Op* op = value->op();
  if (!op || depth == kDeepest || !(op->is(Opcode::PtrToInt) || op->is(Opcode::Add) || op->is(Opcode::Sub))) return;
  for (const Value* operand : op->operands()) addObjectsIn(operand, pointsTo, objects, depth + 1);
}

/// Whether it asks which of two arrays lies lower. Their copies may lie the other way round. In a kernel, a pointer
/// that may lead to several arrays is taken to be compared with the end of its own.
bool ordersArrays(const Op& op, const analysis::PointsTo& pointsTo) {
  if (op.info().shape != Shape::IntCompare || op.has(trait::Commutative)) return false;
  std::set<const Value*> left, right;
  addObjectsIn(op.operand(0), pointsTo, left);
  addObjectsIn(op.operand(1), pointsTo, right);
  if (left.empty() || right.empty()) return false;
  if (!analysis::launchAround(op)) return left.size() > 1 || left != right;
  return std::ranges::none_of(left, [&](const Value* object) { return right.contains(object); });
}

}  // namespace

Nondeterminism::Nondeterminism(const Function& function, const analysis::PointsTo& pointsTo) : pointsTo_(pointsTo) {
  for (const Op* launch : collect(function.body(), Opcode::Launch)) findContended(launch->region());
  walk(function.body(), [&](const Op& op) {
    for (const MemoryEffect& effect : memoryEffectsOf(op))
      for (const Target& target : pointsTo.of(effect.pointer).targets)
        if (effect.writes) written_.insert(target.object);
  });
}

void Nondeterminism::findContended(const Region& kernel) {
  struct Uses {
    std::vector<const Op*> loads, writes;
  };
  std::unordered_map<const Value*, Uses> objects;
  std::vector<const Op*> counters;
  bool hasClaim = false;
  walk(kernel, [&](const Op& op) {
    if (!op.isAccess()) return;
    for (const Target& target : pointsTo_.of(op.operand(0)).targets) {
      if (analysis::isLocal(target.object)) continue;
      (op.is(Opcode::Load) ? objects[target.object].loads : objects[target.object].writes).push_back(&op);
      if (isUsedAtomic(op) && analysis::isGlobal(target.object)) counters.push_back(&op);
      hasClaim |= isUsedAtomic(op) && (op.is(Opcode::AtomicCas) || op.is(Opcode::AtomicExchange));
    }
  });

  bool hasLock = analysis::hasSpinWait(kernel);
  analysis::ProgramOrder order(kernel);
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): it only fills a set
  for (const auto& entry : objects) {
    const Uses& uses = entry.second;
    if (uses.writes.empty()) continue;
    auto handsOver = [&](const Op* counter) {
      return std::ranges::any_of(uses.writes, [&](const Op* write) { return order.mayFollow(*counter, *write); }) &&
             std::ranges::any_of(uses.loads, [&](const Op* load) { return order.mayFollow(*load, *counter); });
    };
    bool isPolled = std::ranges::any_of(uses.loads, [](const Op* load) { return load->hasFlag(flag::Volatile); });
    bool isStored = !std::ranges::all_of(uses.writes, &Op::isAtomic);
    if ((hasLock && isStored) || ((hasLock || hasClaim) && !uses.loads.empty()) ||
        (analysis::isGlobal(entry.first) && (isPolled || std::ranges::any_of(counters, handsOver))))
      contended_.emplace(kernel.parentOp(), entry.first);
  }
}

bool Nondeterminism::isContended(const Op& access) const {
  return !contended_.empty() && std::ranges::any_of(pointsTo_.of(access.operand(0)).targets, [&](const Target& target) {
    return contended_.contains({analysis::launchAround(access), target.object});
  });
}

bool Nondeterminism::hasUnrepeatableResult(const Op& op) const {
  if (ordersArrays(op, pointsTo_)) return true;
  if (!op.is(Opcode::Load)) return isUsedAtomic(op) || op.is(Opcode::ActiveMask) || op.is(Opcode::FreeMemory);
  if (analysis::launchAround(op)) return isContended(op);
  return std::ranges::any_of(pointsTo_.of(op.operand(0)).targets,
                             [&](const Target& target) { return written_.contains(target.object); });
}

bool Nondeterminism::hasUnrepeatableEffect(const Op& write) const {
  if (write.is(Opcode::AtomicExchange)) return !write.operand(1)->isConstant();
  if (write.is(Opcode::AtomicCas)) return !write.operand(2)->isConstant();
  return write.is(Opcode::Store) && isContended(write);
}

}  // namespace unweave::autodiff
