#include "rewrite/simplify/Simplify.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "rewrite/simplify/Breaks.h"
#include "rewrite/simplify/CountLoops.h"
#include "rewrite/simplify/DeadCode.h"
#include "rewrite/simplify/Fold.h"
#include "rewrite/simplify/ReuseLoads.h"
#include "rewrite/simplify/SimplifyControl.h"
#include "rewrite/simplify/Unroll.h"

namespace unweave::rewrite {

using namespace ir;

namespace {

/// Each round sees through one more level of what the last one uncovered; real code settles in a handful.
constexpr unsigned kMostRounds = 24;

/// Promises that two operations need not share to compute the same value. What is left of them is what both make.
constexpr flag::Set kDroppableFlags = flag::NoSignedWrap | flag::Reassociate | flag::Recomputed;

struct HashComputation {
  size_t operator()(const Op* op) const {
    size_t hash = static_cast<size_t>(op->opcode()) + op->attributes.axis;
    for (const Value* operand : op->operands()) hash += std::hash<const Value*>{}(operand) * 0x9e3779b97f4a7c15 >> 7;
    return hash;
  }
};

struct SameComputation {
  bool operator()(const Op* a, const Op* b) const {
    return areSameOperation(*a, *b) &&
           (a->operands() == b->operands() ||
            (a->has(trait::Commutative) && a->operand(0) == b->operand(1) && a->operand(1) == b->operand(0)));
  }
};

/// Moves a pure operation out of every loop that it does not depend on, and a coordinate to the top of its kernel.
bool hoist(Op& op) {
  Op* outermost = nullptr;
  for (Op* inner = &op; inner->parentOp() && !inner->parentOp()->is(Opcode::Launch); inner = inner->parentOp()) {
    if (std::ranges::count(op.operands(), &inner->parent(), &Value::region) != 0) break;
    if (inner->parentOp()->is(Opcode::Loop) || op.operands().empty()) outermost = inner->parentOp();
  }
  if (outermost) op.moveBefore(*outermost);
  return outermost != nullptr;
}

/// Folds pure operations and shares those that repeat an earlier one, knowing which way enclosing branches went.
class ExpressionSimplifier {
 public:
  bool run(const Region& region) {
    bool changed = false;
    std::vector<const Op*> added;
    for (Op* op = &region.front(); op;) {
      Op* next = op->next();
      changed |= substituteKnown(*op);
      if (op->isPure()) {
        Op* previous = op->previous();
        if (Value* simpler = fold(*op)) {
          op->replaceWith({simpler});
          next = previous ? previous->next() : &region.front();  // what the fold made may fold too
          changed = true;
        } else if (share(*op)) {
          changed = true;
        } else {
          added.push_back(op);
        }
      } else {
        changed |= runNested(*op);
      }
      op = next;
    }
    for (const Op* op : added) available_.erase(op);
    return changed;
  }

 private:
  bool substituteKnown(Op& op) const {
    bool changed = false;
    for (size_t i = 0; i < op.operands().size(); ++i) {
      auto found = known_.find(op.operand(i));
      if (found == known_.end()) continue;
      op.setOperand(i, op.function().boolean(found->second));
      changed = true;
    }
    return changed;
  }

  bool share(Op& op) {
    auto [entry, isNew] = available_.insert(&op);
    if (isNew) return false;
    Op& earlier = *(*entry)->result()->op();
    earlier.attributes.flags &= op.attributes.flags;
    op.replaceWith({earlier.result()});
    return true;
  }

  void assume(const Value* condition, bool truth, std::vector<const Value*>& assumed) {
    if (condition->isLiteral() || !known_.emplace(condition, truth).second) return;
    assumed.push_back(condition);
    if (const Op* negation = condition->definedBy(Opcode::Not)) assume(negation->operand(0), !truth, assumed);
    if (const Op* both = condition->definedBy(truth ? Opcode::And : Opcode::Or))
      for (const Value* operand : both->operands()) assume(operand, truth, assumed);
  }

  bool runNested(const Op& op) {
    // A kernel computes for itself what it can, instead of taking more parameters.
    if (op.is(Opcode::Launch)) return ExpressionSimplifier().run(op.region());
    bool changed = false;
    for (const auto& region : op.regions()) {
      std::vector<const Value*> assumed;
      if (op.is(Opcode::If)) assume(op.operand(0), region == op.regions().front(), assumed);
      changed |= run(*region);
      for (const Value* condition : assumed) known_.erase(condition);
    }
    return changed;
  }

  std::unordered_set<const Op*, HashComputation, SameComputation> available_;
  std::unordered_map<const Value*, bool> known_;
};

}  // namespace

bool areSameOperation(const Op& a, const Op& b) {
  if (a.opcode() != b.opcode() || a.result()->type() != b.result()->type()) return false;
  Attributes attributes = a.attributes;
  attributes.flags = (attributes.flags & ~kDroppableFlags) | (b.attributes.flags & kDroppableFlags);
  return attributes == b.attributes;
}

void simplify(Function& function) {
  for (unsigned round = 0; round < kMostRounds; ++round) {
    bool changed = ExpressionSimplifier().run(function.body());
    changed |= simplifyControl(function.body());
    changed |= simplifyBreaks(function);
    for (Op* op : collect(function.body(), [](const Op& op) { return op.isPure(); })) changed |= hoist(*op);
    changed |= unrollShuffleLoops(function);
    changed |= reuseLoads(function);
    changed |= removeDeadCode(function);
    if (!changed && !countLoops(function)) return;
  }
}

}  // namespace unweave::rewrite
