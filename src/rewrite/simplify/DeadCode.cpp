#include "rewrite/simplify/DeadCode.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"

namespace unweave::rewrite {

using namespace ir;

namespace {

Op* userWith(const Value* tape, Opcode opcode) {
  auto found = std::ranges::find(tape->users(), opcode, &Op::opcode);
  return found == tape->users().end() ? nullptr : *found;
}

const Value* takeLast(std::vector<const Value*>& values) {
  const Value* last = values.back();
  values.pop_back();
  return last;
}

/// Marks what is live, starting from the effects that can be seen from outside.
class Liveness {
 public:
  explicit Liveness(const Function& function) : pointsTo_(function) {
    walk(function.body(), [&](const Op& op) { seed(op); });
    while (!pending_.empty() || !reads_.empty()) {
      if (!pending_.empty()) followValue(takeLast(pending_));
      if (!reads_.empty()) markWritesTo(takeLast(reads_));
    }
  }

  bool isLive(const Op* op) const { return ops_.contains(op); }
  bool isLive(const Value* value) const { return values_.contains(value); }

 private:
  void seed(const Op& op) {
    if (op.is(Opcode::Yield) || op.is(Opcode::Push) || op.is(Opcode::Pop)) return;
    if (op.is(Opcode::Free) && op.operand(0)->definedBy(Opcode::Alloc)) return;
    if (op.hasFlag(flag::Volatile)) return mark(&op);
    if (!op.has(trait::Writes)) return op.has(trait::Acts | trait::Orders | trait::Marks) ? mark(&op) : void();
    for (const MemoryEffect& effect : memoryEffectsOf(op)) {
      if (!effect.writes) continue;
      const analysis::PointsToSet& address = pointsTo_.of(effect.pointer);
      bool isSeen = address.isUnknown || address.targets.empty();
      for (const analysis::Target& target : address.targets) {
        isSeen |= target.object->isArgument();
        writes_[target.object].push_back(&op);
      }
      if (isSeen) mark(&op);
    }
  }

  void mark(const Value* value) {
    if (!value->isLiteral() && values_.insert(value).second) pending_.push_back(value);
  }

  void mark(const Op* op) {
    for (; op && ops_.insert(op).second; op = op->parentOp()) {
      bool hasLazyOperands = op->is(Opcode::Loop) || op->is(Opcode::Push);
      for (const Value* operand : op->operands()) {
        mark(operand);
        if (hasLazyOperands) break;
      }
      if (op->is(Opcode::Loop)) mark(op->region().yield().operand(0));
      for (const MemoryEffect& effect : memoryEffectsOf(*op))
        if (effect.reads) reads_.push_back(effect.pointer);
    }
  }

  void markWritesTo(const Value* pointer) {
    const analysis::PointsToSet& address = pointsTo_.of(pointer);
    for (auto& [object, writes] : writes_) {
      if (writes.empty() || (!address.isUnknown && !address.contains(object))) continue;
      for (const Op* write : std::exchange(writes, {})) mark(write);
    }
  }

  void followValue(const Value* value) {
    Op* op = value->definer();
    if (!op) return;
    mark(op);
    size_t index = value->index();
    if (op->is(Opcode::Loop)) {
      Carried carried{*op, index};
      for (const Value* side : {carried.initial(), carried.next()}) mark(side);
    } else if (op->is(Opcode::If)) {
      for (const auto& region : op->regions()) mark(region->yield().operand(index));
    } else if (op->is(Opcode::Pop)) {
      const Op* push = userWith(op->operand(0), Opcode::Push);
      mark(push);
      if (push) mark(push->operand(index + 1));
    } else if (op->is(Opcode::Alloc)) {
      for (const Op* user : value->users())
        if (user->is(Opcode::Free)) mark(user);
    }
  }

  analysis::PointsTo pointsTo_;
  std::unordered_set<const Op*> ops_;
  std::unordered_set<const Value*> values_;
  std::vector<const Value*> pending_;
  std::vector<const Value*> reads_;                                  ///< Pointers that live operations read through.
  std::unordered_map<const Value*, std::vector<const Op*>> writes_;  ///< By object, until it is found to be read.
};

class Sweeper {
 public:
  explicit Sweeper(const Liveness& liveness) : liveness_(liveness) {}

  bool sweep(const Region& region) {
    bool changed = false;
    std::vector<Op*> ops = region.ops();
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      if (!liveness_.isLive(*op)) {
        for (Value* result : (*op)->results()) forget(result);
        (*op)->erase();
        changed = true;
        continue;
      }
      changed |= dropDeadResults(**op);
      for (const auto& nested : (*op)->regions()) changed |= sweep(*nested);
    }
    return changed;
  }

 private:
  static void forget(Value* value) { value->replaceUsesWith(value->region()->function().undefined(value->type())); }

  bool dropDeadResults(Op& op) {
    if (!op.is(Opcode::If) && !op.is(Opcode::Loop) && !op.is(Opcode::Pop)) return false;
    size_t before = op.numResults();
    for (size_t i = before; i-- > 0;) {
      if (liveness_.isLive(op.result(i)) || (op.is(Opcode::Loop) && liveness_.isLive(op.region().argument(i))))
        continue;
      forget(op.result(i));
      if (op.is(Opcode::If)) {
        eraseIfResult(op, i);
      } else if (op.is(Opcode::Loop)) {
        forget(op.region().argument(i));
        Carried{op, i}.erase();
      } else {
        if (Op* push = userWith(op.operand(0), Opcode::Push)) push->eraseOperand(i + 1);
        op.eraseResult(i);
      }
    }
    return op.numResults() != before;
  }

  const Liveness& liveness_;
};

}  // namespace

bool removeDeadCode(Function& function) { return Sweeper(Liveness(function)).sweep(function.body()); }

}  // namespace unweave::rewrite
