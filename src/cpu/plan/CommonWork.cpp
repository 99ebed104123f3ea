#include "cpu/plan/CommonWork.h"

#include <algorithm>

#include "analysis/control/Slice.h"

namespace unweave::cpu {

using namespace ir;

namespace {

class Finder {
 public:
  Finder(unsigned lanes, const LanePatterns& patterns, const AccessGroups& groups)
      : lanes_(lanes), patterns_(patterns), groups_(groups) {}

  /// Every thread of the block runs these phases.
  void visit(const Phases& phases) {
    for (const Phase& phase : phases) {
      bool isMemoryUntouched = true;
      for (const Op* op : phase.ops) {
        if (isCommon(*op, isMemoryUntouched)) found.ops.insert(op);
        isMemoryUntouched &= !(deepTraits(*op) & (trait::Writes | trait::Orders | trait::Acts));
      }
      if (phase.regions.empty() || !isCommon(phase.end->operand(0)) || !patterns_.staysTogether(*phase.end)) continue;
      if (phase.end->is(Opcode::Loop)) {
        visitLoop(phase);
      } else {
        found.controls.insert(phase.end);
        for (const Phases& side : phase.regions) visit(side);
      }
    }
  }

  /// A tape can serve the whole block only at both its ends. Returns whether one did at just one end.
  bool ruleOutLopsidedTapes() {
    size_t before = ownTapes_.size();
    for (const Op* op : found.ops) {
      if (!op->is(Opcode::Push)) continue;
      auto isFound = [&](const Op* user) { return found.ops.contains(user); };
      if (!std::ranges::all_of(op->operand(0)->users(), isFound)) ownTapes_.insert(op->operand(0));
    }
    return ownTapes_.size() != before;
  }

  CommonWork found;

 private:
  /// Takes the counters to be common, and takes it all back if they are not. Nested loops are thus visited once.
  void visitLoop(const Phase& phase) {
    const Op& loop = *phase.end;
    const Region& body = loop.region();
    CommonWork before = found;
    std::vector<size_t> counters;
    for (size_t i = 0; i < loop.numResults(); ++i) {
      if (!isCommon(loop.operand(i + 1)) || !isCounter(body.argument(i), body.yield().operand(i + 1))) continue;
      counters.push_back(i);
      found.carried.insert({body.argument(i), loop.result(i)});
    }
    found.controls.insert(&loop);
    visit(phase.regions[0]);
    auto staysCommon = [&](size_t i) { return isCommon(body.yield().operand(i + 1)); };
    if (!isCommon(body.yield().operand(0)) || !std::ranges::all_of(counters, staysCommon)) found = std::move(before);
  }

  bool isCounter(const Value* argument, const Value* next) const {
    auto isSelfOrCommon = [&](const Value* operand) { return operand == argument || isCommon(operand); };
    return next->op() && next->op()->isPure() && std::ranges::count(next->op()->operands(), argument) != 0 &&
           std::ranges::all_of(next->op()->operands(), isSelfOrCommon);
  }

  bool isCommon(const Value* value) const {
    return value->isLiteral() || found.ops.contains(value->op()) || found.carried.contains(value) ||
           (!value->op() && !value->region()->parentOp());
  }

  /// Whether it is the thread's index along x, modulo a number that divides the gang's width.
  bool followsLane(const Op& op) const {
    if (!op.is(Opcode::And) && !op.is(Opcode::SRem)) return false;
    const Op* thread = op.operand(0)->definedBy(Opcode::ThreadIdx);
    if (!thread || thread->attributes.axis != 0 || !op.operand(1)->isConstant()) return false;
    Bits right = op.operand(1)->bits();
    return op.is(Opcode::And) ? right < lanes_ : right != 0 && lanes_ % right == 0;
  }

  bool isCommon(const Op& op, bool mayLoad) const {
    auto isKnown = [&](const Value* value) { return isCommon(value); };
    if (op.is(Opcode::Push))
      return op.parentOp() && !ownTapes_.contains(op.operand(0)) &&
             std::all_of(op.operands().begin() + 1, op.operands().end(), isKnown);
    if (op.is(Opcode::Pop))
      return std::ranges::any_of(op.operand(0)->users(), [&](const Op* user) { return found.ops.contains(user); });
    // A prefetch has no user.
    if (std::ranges::all_of(op.results(), &Value::isUnused)) return false;
    return followsLane(op) || (isRepeatable(op, mayLoad) && std::ranges::all_of(analysis::valuesUsedBy(op), isKnown));
  }

  /// Whether it has no effect, and does the same in any gang that gives it the same operands.
  bool isRepeatable(const Op& op, bool mayLoad) const {
    if (op.is(Opcode::Load)) return mayLoad && !op.hasFlag(flag::Volatile) && groups_.at(&op).fields.size() == 1;
    if (op.is(Opcode::Shared) || op.info().shape == Shape::Shuffle) return true;
    if (op.regions().empty()) return op.isPure() && !op.is(Opcode::ThreadIdx);
    return std::ranges::all_of(op.regions(), [&](const auto& region) {
      return std::ranges::all_of(region->ops(), [&](const Op* nested) { return isRepeatable(*nested, mayLoad); });
    });
  }

  unsigned lanes_;
  const LanePatterns& patterns_;
  const AccessGroups& groups_;
  std::unordered_set<const Value*> ownTapes_;
};

}  // namespace

CommonWork findCommonWork(const Function& kernel, unsigned lanes, const BlockProgram& program,
                          const LanePatterns& patterns, const AccessGroups& groups) {
  if ((*kernel.blockShape)[0] % lanes != 0 || collect(kernel.body(), isBlockBarrier).empty()) return {};
  Finder finder(lanes, patterns, groups);
  do {
    finder.found = {};
    finder.visit(program.phases);
  } while (finder.ruleOutLopsidedTapes());
  return std::move(finder.found);
}

}  // namespace unweave::cpu
