#include "rewrite/guards/LaunchTest.h"

#include <algorithm>
#include <utility>

#include "ir/Expr.h"

namespace unweave::rewrite {

using namespace ir;
using enum Opcode;
using analysis::Condition;
using Kind = Condition::Kind;

LaunchTest::LaunchTest(Op& launch, analysis::Bounds::Sizes sizes)
    : launch_(launch), bounds_(launch, sizes), host_(launch), hoisted_(launch.function()), all_(host_.boolean(true)) {}

void LaunchTest::assume(const std::optional<analysis::Conditions>& conditions) {
  isPossible_ &= conditions.has_value();
  if (!conditions) return;
  for (const Condition& condition : *conditions) assumeLimit(condition);
}

void LaunchTest::assume(Opcode opcode, std::vector<Ref> operands) {
  std::pair operation(opcode, std::move(operands));
  if (std::ranges::count(operations_, operation) == 0) operations_.push_back(std::move(operation));
}

/// max(n - 1, 3) <= 9 becomes n <= 10.
void LaunchTest::assumeLimit(const Condition& condition) {
  auto [kind, formula, limit] = condition;
  bool isUpper = kind == Kind::AtMost;
  if (kind != Kind::Premise && (isUpper ? formula->most <= limit : formula->least >= limit)) return;
  isPossible_ &= isUpper ? formula->least <= limit : formula->most >= limit;
  if (formula->hasConstant(FAdd)) {
    assumeLimit({kind, formula->x, limit - formula->y->least});
  } else if (formula->opcode == (isUpper ? FMax : FMin)) {
    for (Ref part : {formula->x, formula->y}) assumeLimit({kind, part, limit});
  } else {
    limits_.insert(condition);
  }
}

void LaunchTest::assumeAtMost(Ref x, Ref y) {
  if (y->isConstant()) return assumeLimit({Kind::AtMost, x, y->least});
  if (x->isConstant()) return assumeLimit({Kind::AtLeast, y, x->least});
  if (formulas().excess(x, y) > 0) assume(FLe, {x, y});
}

void LaunchTest::assumeEqual(Ref x, Ref y) {
  if (formulas().excess(x, y) <= 0) return assumeAtMost(y, x);
  if (formulas().excess(y, x) <= 0) return assumeAtMost(x, y);
  assume(FEq, {x, y});
}

Value* LaunchTest::emit() {
  analysis::Conditions limits = std::exchange(limits_, {});
  auto operations = std::exchange(operations_, {});
  Value* all = std::exchange(all_, host_.boolean(true));
  if (!std::exchange(isPossible_, true)) return host_.boolean(false);
  for (const Condition& limit : formulas().strongestOf(limits)) all = host_.emit(And, {all, emitLimit(limit)});
  for (const auto& [opcode, parts] : operations) {
    Values operands;
    for (Ref part : parts) operands.push_back(emit(part));
    all = host_.emit(And, {all, host_.emit(opcode, operands)});
  }
  return all;
}

/// A size alone is compared as the integer that it is.
Value* LaunchTest::emitLimit(const Condition& condition) {
  auto [kind, formula, limit] = condition;
  Expr number(host_, formula->size ? onHost(formula->size) : emit(formula));
  if (kind != Kind::AtMost) return number >= limit;
  return limit == formula->least ? number.equals(limit) : number <= limit;
}

Value* LaunchTest::emit(Ref formula) {
  if (formula->isConstant()) return host_.number(Type::F64, formula->least);
  Value*& emitted = emitted_[formula];
  if (emitted) return emitted;
  if (formula->size) return emitted = host_.cast(SToF, onHost(formula->size), Type::F64);
  for (auto [x, y] : {std::pair{formula->x, formula->y}, {formula->y, formula->x}})
    if (formula->opcode == FAdd && y->hasConstant(FMul) && y->y->least == -1)
      return emitted = host_.emit(FSub, {emit(x), emit(y->x)});
  Value* result = host_.emit(formula->opcode, {emit(formula->x), emit(formula->y)});
  return emitted = formula->opcode == FDiv ? host_.emit(Floor, {result}) : result;
}

Value* LaunchTest::onHost(Value* invariant) {
  if (!launch_.region().defines(invariant) || hoisted_.contains(invariant)) return hoisted_[invariant];
  const Op& op = *invariant->op();
  if (op.operands().empty()) {
    hoisted_.map(invariant, host_.cast(Trunc, launch_.operand(analysis::extentOperandOf(op)), Type::I32));
  } else {
    for (Value* operand : op.operands()) onHost(operand);
    hoisted_.clone(op, host_);
  }
  return hoisted_[invariant];
}

}  // namespace unweave::rewrite
