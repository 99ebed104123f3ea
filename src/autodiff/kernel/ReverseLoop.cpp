#include "autodiff/kernel/ReverseLoop.h"

#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

bool isTurn(const Op& turn) {
  Op* loop = turn.parentOp();
  if (!turn.is(Opcode::If) || !loop || !loop->is(Opcode::Loop) || loop->numResults() == 0) return false;
  Carried remaining{*loop, 0};
  const Op *step = remaining.next()->definedBy(Opcode::Add), *test = turn.operand(0)->definedBy(Opcode::SLt);
  return step && step->operand(0) == remaining.argument() && step->operand(1)->is(-1) &&
         (turn.operand(0)->is(1) || (test && test->operand(0) == remaining.next()));
}

}  // namespace

ReverseLoop ReverseLoop::create(const Builder& at, Value* count, bool isUniform) {
  Expr longest(at, isUniform ? count : at.emit(Opcode::InStepMax, {count}));
  Op& loop = at.createLoop(longest > 0);
  Carried remaining = addCarried(loop, longest);
  Builder body = Builder::atEnd(loop.region());
  Expr iteration(body, body.emit(Opcode::Add, {remaining.argument(), longest.like(-1)}, flag::NoSignedWrap));
  remaining.setNext(iteration);
  loop.region().yield().setOperand(0, iteration > 0);
  return ReverseLoop(body.createIf(isUniform ? at.boolean(true) : (iteration < iteration.with(count)).value()));
}

ReverseLoop::ReverseLoop(Op& turn) : turn_(&turn) {
  if (!isTurn(turn)) internalError("a reverse loop is not as the sweep left it");
}

Value* ReverseLoop::count() const { return turn_->operand(0)->is(1) ? nullptr : turn_->operand(0)->op()->operand(1); }

}  // namespace unweave::autodiff
