#include "autodiff/schedule/Repetition.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "rewrite/build/Export.h"

namespace unweave::autodiff::schedule {

using namespace ir;
using enum Opcode;

namespace {

constexpr size_t kMostValues = 512;

/// The sweep reads a cotangent in place if such a test holds, and otherwise takes it out of memory.
bool writesUnlessTestHolds(const Op& branch) {
  return branch.operand(0)->definedBy(Specialize) && (deepTraits(branch) & trait::Writes) != 0;
}

}  // namespace

Repetition::Repetition(const Values& wanted, Op& position, Lockstep& lockstep, KernelFacts& facts)
    : wanted_(wanted),
      lockstep_(lockstep),
      facts_(facts),
      outermost_(*lockstep.firstPath().front()),
      values_(position.function()) {
  const Region& outside = outermost_.parentOp()->parent();
  for (const Op* inner = &position; &inner->parent() != &outside; inner = inner->parentOp())
    for (const Op* op = inner->previous(); op; op = op->previous())
      if (op->numResults() == 1) available_.push_back(op);
  for (const Region* region : lockstep.firstPath())
    if (!lockstep.twinOf(*region)) isPossible_ &= need(region->parentOp()->operand(0));
  for (Value* value : wanted) isPossible_ &= need(value);
}

bool Repetition::need(Value* value) {
  if (!outermost_.defines(value) || !seen_.insert(value).second) return true;
  if (seen_.size() > kMostValues) return false;
  if (Value* equal = findEqual(value)) {
    values_.map(value, equal);
    return true;
  }
  if (iterationLike(value)) {
    iterations_.push_back(value);
    return true;
  }
  if (value->isArgument()) return needArgument(value);

  // What stands before the loop waits in a register. An index does not, since that would hide how it varies.
  const Op& op = *value->op();
  const Region* loop = lockstep_.firstLoop();
  if (!loop->defines(value) && value->region()->encloses(loop) && (!op.isPure() || isFloat(value->type()))) {
    exported_.push_back(value);
    return true;
  }
  repeated_.insert(value);
  if (op.is(If)) return needResult(op, value->index());
  if (op.is(Load) ? !facts_.whenConstant(op) : !op.isPure()) return false;
  if (op.is(Load))
    for (Value* test : *facts_.whenConstant(op)) assume(test);
  if (loop->defines(value)) work_.push_back(&op);
  return std::ranges::all_of(op.operands(), [&](Value* operand) { return need(operand); });
}

/// The other loop can be given an induction that it lacks.
bool Repetition::needArgument(Value* argument) {
  auto induction = analysis::inductionOf(argument);
  inductions_.push_back(argument);
  auto isAtHand = [&](const Value* value) {
    return value->isLiteral() || value->region()->encloses(&lockstep_.secondPath().front()->parentOp()->parent());
  };
  return induction && lockstep_.twinInOrder(*argument->region()) && isAtHand(induction->carried.initial()) &&
         isAtHand(induction->step);
}

bool Repetition::needResult(const Op& branch, size_t index) {
  auto needFrom = [&](size_t side) { return need(branch.region(side).yield().operand(index)); };
  if (!writesUnlessTestHolds(branch)) return need(branch.operand(0)) && needFrom(0) && needFrom(1);
  assume(branch.operand(0));
  return needFrom(0);
}

/// If the value is the number of a mirror's iteration, that of its twin's. Otherwise null.
Value* Repetition::iterationLike(const Value* value) const {
  const Region& body = *value->region();
  const SweepRecord::Mirror* own = facts_.mirrorOf(*body.parentOp());
  const Region* twin = own && own->iteration == value ? lockstep_.twinOf(body) : nullptr;
  return twin ? facts_.mirrorOf(*twin->parentOp())->iteration : nullptr;
}

Value* Repetition::findEqual(Value* value) {
  bool isInduction = value->isArgument() || facts_.originalOf(value) != value;
  Values candidates;
  for (const Region* region : isInduction ? lockstep_.secondPath() : Lockstep::Path{})
    std::ranges::copy(region->arguments(), std::back_inserter(candidates));
  for (const Op* other : available_)
    if (isInduction || other->is(value->op()->opcode())) candidates.push_back(other->result());
  auto found = std::ranges::find_if(candidates, [&](Value* other) { return lockstep_.areEqual(value, other); });
  return found == candidates.end() ? nullptr : *found;
}

void Repetition::assume(Value* test) {
  if (std::ranges::count(tests_, test) == 0) tests_.push_back(test);
}

Values Repetition::emit(const Builder& at) {
  for (Value* value : exported_) values_.map(value, rewrite::visibleIn(outermost_.parentOp()->parent(), value));
  for (Value* iteration : iterations_)
    values_.map(iteration, at.resize(iterationLike(iteration), iteration->type(), true));
  for (Value* argument : inductions_) {
    Carried own = analysis::inductionOf(argument)->carried;
    const Region& twin = *lockstep_.twinOf(*argument->region());
    Carried added = addCarried(*twin.parentOp(), own.initial());
    Cloner step(at.function());
    step.map(argument, added.argument());
    added.setNext(step.clone(*own.next()->op(), Builder::atEnd(twin)).result());
    values_.map(argument, added.argument());
  }
  return copyPath(0, at);
}

Values Repetition::copyPath(size_t depth, const Builder& at) {
  Values results;
  if (depth == lockstep_.firstPath().size()) {
    for (Value* value : wanted_) results.push_back(values_[value]);
    return results;
  }
  const Region& region = *lockstep_.firstPath()[depth];
  auto enter = [&](const Builder& inside) {
    copy(region, inside);
    return copyPath(depth + 1, inside);
  };
  if (lockstep_.twinOf(region)) return enter(at);
  const Op& guard = *region.parentOp();
  for (const Value* value : wanted_) results.push_back(at.zero(value->type()));
  auto skip = [&](const Builder&) { return results; };
  Value* condition = values_[guard.operand(0)];
  return &region == &guard.region(0) ? at.ifElse(condition, enter, skip) : at.ifElse(condition, skip, enter);
}

void Repetition::copy(const Region& region, const Builder& at) {
  for (const Op* op : region.ops()) {
    if (std::ranges::none_of(op->results(), [&](const Value* result) { return repeated_.contains(result); })) continue;
    if (op->is(If)) {
      copyBranch(*op, at.at(op->location));
    } else {
      values_.clone(*op, at);
    }
  }
}

void Repetition::copyBranch(const Op& branch, const Builder& at) {
  Values needed = branch.results();
  std::erase_if(needed, [&](const Value* result) { return !repeated_.contains(result); });
  auto arm = [&](size_t side) {
    return [&, side](const Builder& inside) {
      copy(branch.region(side), inside);
      Values yielded;
      for (const Value* result : needed)
        yielded.push_back(values_[branch.region(side).yield().operand(result->index())]);
      return yielded;
    };
  };
  Values results = writesUnlessTestHolds(branch) ? arm(0)(at) : at.ifElse(values_[branch.operand(0)], arm(0), arm(1));
  for (size_t i = 0; i < needed.size(); ++i) values_.map(needed[i], results[i]);
}

}  // namespace unweave::autodiff::schedule
