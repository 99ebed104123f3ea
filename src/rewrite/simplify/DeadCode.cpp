#include "rewrite/simplify/DeadCode.h"

#include <ranges>
#include <utility>

#include "analysis/control/Slice.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"

namespace unweave::rewrite {

using namespace ir;
using analysis::Slice;

namespace {

Slice sliceFrom(const Region& region, const std::function<bool(const Op&)>& isRoot) {
  Slice live(region);
  for (const Op* op : collect(region, isRoot))
    if (!op->is(Opcode::Yield)) live.add(*op);
  return live;
}

/// Other dead code may still use it.
void forget(Value* value) { value->replaceUsesWith(value->region()->function().undefined(value->type())); }

bool dropDeadResults(Op& op, const Slice& live) {
  if (!op.is(Opcode::If) && !op.is(Opcode::Loop) && !op.is(Opcode::Pop)) return false;
  size_t before = op.numResults();
  for (size_t i = before; i-- > 0;) {
    if (live.contains(op.result(i)) || (op.is(Opcode::Loop) && live.contains(op.region().argument(i)))) continue;
    forget(op.result(i));
    if (op.is(Opcode::If)) {
      eraseIfResult(op, i);
    } else if (op.is(Opcode::Loop)) {
      forget(op.region().argument(i));
      Carried{op, i}.erase();
    } else {
      if (Op* push = analysis::pushFor(op)) push->eraseOperand(i + 1);
      op.eraseResult(i);
    }
  }
  return op.numResults() != before;
}

bool keepOnly(const Slice& live, const Region& region) {
  bool changed = false;
  std::vector<Op*> ops = region.ops();
  for (Op* op : std::views::reverse(ops)) {
    if (live.contains(*op)) {
      changed |= dropDeadResults(*op, live);
      for (const auto& nested : op->regions()) changed |= keepOnly(live, *nested);
    } else {
      for (Value* result : op->results()) forget(result);
      op->erase();
      changed = true;
    }
  }
  return changed;
}

}  // namespace

bool removeDeadCode(Function& function) {
  analysis::PointsTo pointsTo(function);
  std::unordered_map<const Value*, std::vector<const Op*>> writes;  // by object, until it is found to be read
  Slice live = sliceFrom(function.body(), [&](const Op& op) {
    if (op.is(Opcode::Push) || op.is(Opcode::Pop)) return false;
    if (op.is(Opcode::Free) && op.operand(0)->definedBy(Opcode::Alloc)) return false;
    if (op.hasFlag(flag::Volatile)) return true;
    if (!op.has(trait::Writes)) return op.has(trait::Acts | trait::Orders | trait::Marks);
    bool isSeen = false;
    for (const MemoryEffect& effect : memoryEffectsOf(op)) {
      if (!effect.writes) continue;
      const analysis::PointsToSet& address = pointsTo.of(effect.pointer);
      isSeen |= address.isUnknown || address.targets.empty();
      for (const analysis::Target& target : address.targets) {
        isSeen |= target.object->isArgument();
        writes[target.object].push_back(&op);
      }
    }
    return isSeen;
  });
  live.extend([&](const Op& op) {
    if (op.is(Opcode::Alloc))
      for (const Op* user : op.result()->users())
        if (user->is(Opcode::Free)) live.add(*user);
    for (const MemoryEffect& effect : memoryEffectsOf(op)) {
      if (!effect.reads) continue;
      const analysis::PointsToSet& address = pointsTo.of(effect.pointer);
      // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): it only fills a set
      for (auto& [object, unread] : writes)
        if (address.isUnknown || address.contains(object))
          for (const Op* write : std::exchange(unread, {})) live.add(*write);
    }
  });
  return keepOnly(live, function.body());
}

void removeDeadValues(const Region& region) {
  keepOnly(sliceFrom(region, [](const Op& op) { return !op.isPure() && !op.is(Opcode::If); }), region);
}

}  // namespace unweave::rewrite
