// A variable of a loop with a `break` arrives as two carried values: one for the next iteration, and one for the code
// after the loop. They differ only in the last iteration, when nothing reads the first, so the second serves for both:
//
//   _, result = loop (sum, _) {                       result = loop (sum) {
//     next = if stop { undef } else { sum + x }  =>     next = if stop { sum } else { sum + x }
//     yield !stop, next, select(stop, sum, next)        yield !stop, next
//   }                                                 }
//
// Reverse mode then sees that the adjoint of the sum is the same in every iteration.
#include "rewrite/simplify/Breaks.h"

#include <algorithm>

#include "analysis/control/Moves.h"
#include "rewrite/build/Export.h"

namespace unweave::rewrite {

using namespace ir;

namespace {

constexpr unsigned kDeepestCondition = 8;

Value* yielded(const Value* result, size_t side) { return result->op()->region(side).yield().operand(result->index()); }

/// Whether `condition` has this truth wherever `go` holds.
bool implies(const Value* go, const Value* condition, bool truth, unsigned depth = kDeepestCondition) {
  if (go == condition) return truth;
  const Op* op = go->op();
  if (!op || depth == 0) return false;
  if (op->is(Opcode::Not)) return op->operand(0) == condition && !truth;
  auto partImplies = [&](const Value* part) { return implies(part, condition, truth, depth - 1); };
  if (op->is(Opcode::Select)) return op->operand(0) == condition && op->operand(truth ? 2 : 1)->is(0);
  return op->is(Opcode::And) && std::ranges::any_of(op->operands(), partImplies);
}

/// Whether `last` equals `next` wherever `go` holds.
bool agree(const Value* go, const Value* next, const Value* last) {
  if (next == last || go->is(0)) return true;
  if (const Op* choice = last->definedBy(Opcode::Select))
    for (bool truth : {true, false})
      if (implies(go, choice->operand(0), truth)) return agree(go, next, choice->operand(truth ? 1 : 2));
  const Op* branch = last->definedBy(Opcode::If);
  if (!branch || go->op() != branch) return false;
  auto agreeIn = [&](size_t side) {
    return agree(yielded(go, side), next->op() == branch ? yielded(next, side) : next, yielded(last, side));
  };
  return agreeIn(0) && agreeIn(1);
}

/// select(condition, value, old), made inside the branches that give `value` as far as they decide the condition.
/// `old` is a loop's argument, which branches ahead of that loop cannot see.
Value* chooseEarly(const Builder& at, Value* condition, bool truth, Value* value, Value* old) {
  if (const Op* negation = condition->definedBy(Opcode::Not))
    return chooseEarly(at, negation->operand(0), !truth, value, old);
  if (condition->isConstant()) return condition->is(truth) ? value : old;
  Op* branch = value->definedBy(Opcode::If);
  if (!branch || !old->region()->defines(value) || (condition->op() != branch && condition != branch->operand(0)))
    return truth ? at.select(condition, value, old) : at.select(condition, old, value);
  auto in = [&](size_t side) {
    Value* known = condition->op() == branch ? yielded(condition, side) : at.boolean(side == 0);
    return chooseEarly(Builder::atEnd(branch->region(side)).at(at.location), known, truth, yielded(value, side), old);
  };
  Value* ifTrue = in(0);
  Value* chosen = addIfResult(*branch, ifTrue, in(1));
  chosen->name = value->name;
  return chosen;
}

/// The same as `last`, with any choice of the variable's old value made early.
Value* withEarlyChoice(Value* last, Value* old) {
  Op* choice = last->definedBy(Opcode::Select);
  if (!choice || (choice->operand(1) != old && choice->operand(2) != old)) return last;
  bool truth = choice->operand(2) == old;
  return chooseEarly(Builder(*choice), choice->operand(0), truth, choice->operand(truth ? 1 : 2), old);
}

bool mergeIntoVariable(Carried exit) {
  if (!exit.initial()->isUndefined() || !exit.argument()->isUnused() || exit.result()->isUnused()) return false;
  for (size_t i = 0; i < exit.loop.numResults(); ++i) {
    Carried variable{exit.loop, i};
    Type type = variable.result()->type();
    // A counter must keep its plain step.
    bool mayCount = !isFloat(type) && !variable.next()->definedBy(Opcode::If);
    if (type != exit.result()->type() || mayCount || !variable.result()->isUnused() ||
        variable.argument()->isUnused() || variable.next() == exit.next() ||
        !agree(exit.loop.region().yield().operand(0), variable.next(), exit.next()))
      continue;
    variable.setNext(withEarlyChoice(exit.next(), variable.argument()));
    exit.result()->replaceUsesWith(variable.result());
    return true;
  }
  return false;
}

/// Clang keeps a bool in a byte, and so branches and loops pass on bytes.
class Flags {
 public:
  bool narrow(Op& test) {
    if (test.result()->type() != Type::Bool || analysis::choicesOf(test.operand(0)).empty()) return false;
    test.replaceWith({lowBitOf(Builder(test), test.operand(0))});
    return true;
  }

 private:
  Value* lowBitOf(const Builder& at, Value* byte) {
    Value* bit = bits_.ofChosen(byte, Type::Bool, std::bind_front(&Flags::lowBitOf, this));
    if (!bit) return at.cast(Opcode::Trunc, byte, Type::Bool);
    bit->name = byte->name;
    return bit;
  }

  Companions bits_;
};

}  // namespace

bool simplifyBreaks(Function& function) {
  bool changed = false;
  for (Op* loop : collect(function.body(), Opcode::Loop))
    for (size_t i = 0; i < loop->numResults(); ++i) changed |= mergeIntoVariable({*loop, i});
  Flags flags;
  for (Op* test : collect(function.body(), Opcode::Trunc))
    if (test->operand(0)->type() == Type::I8) changed |= flags.narrow(*test);
  return changed;
}

}  // namespace unweave::rewrite
