#include "cuda/lower/PrintForm.h"

#include <algorithm>

#include "analysis/memory/PointsTo.h"
#include "ir/Evaluate.h"
#include "ir/Expr.h"
#include "rewrite/build/LoopGuard.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

namespace {

/// Past this a loop's test is clearer as a variable.
constexpr unsigned kDeepestTest = 4;

bool isNarrowArithmetic(const Op& op) {
  Shape shape = op.info().shape;
  if (shape != Shape::IntUnary && shape != Shape::IntBinary && shape != Shape::IntCompare) return false;
  Type type = op.operand(0)->type();
  bool isLogic = op.is(And) || op.is(Or) || op.is(Xor) || op.is(Not) || op.is(Eq) || op.is(Ne);
  return type < Type::I32 && !(type == Type::Bool && isLogic);
}

void widen(Op& op) {
  constexpr Opcode kSigned[] = {SDiv, SRem, AShr, SMin, SMax, SMulHigh, SLt, SLe};
  Builder at(op);
  Values operands;
  for (Value* operand : op.operands()) {
    bool isSigned = std::ranges::count(kSigned, op.opcode()) != 0 && !(op.is(AShr) && !operands.empty());
    operands.push_back(operand->isLiteral() ? at.integer(Type::I32, isSigned ? operand->asInteger() : operand->bits())
                                            : at.resize(operand, Type::I32, isSigned));
  }
  double width = bitWidth(op.operand(0)->type());
  bool isHighHalf = op.is(SMulHigh) || op.is(UMulHigh);
  Expr wide(at, at.emit(isHighHalf ? Mul : op.opcode(), operands));
  if (isHighHalf || op.is(BitReverse)) wide = wide.apply(LShr, isHighHalf ? width : 32 - width);
  if (op.is(LeadingZeros)) wide = wide - (32 - width);
  Value* result = at.resize(wide, op.result()->type(), false);
  result->name = op.result()->name;
  op.replaceWith({result});
}

/// A GPU has no atomics on a thread's own memory, so an address there must count as exclusive.
void exemptLocalArrays(Function& kernel) {
  analysis::PointsTo pointsTo(kernel);
  for (Op* atomic : collect(kernel.body(), [](const Op& op) { return op.is(AtomicAdd) || op.is(AtomicExchange); })) {
    for (const analysis::Target& target : pointsTo.of(atomic->operand(0)).targets) {
      if (!analysis::isLocal(target.object)) continue;
      Builder at(*atomic);
      auto number = [&](Value* pointer) { return Expr(at, at.cast(PtrToInt, pointer, Type::I64)); };
      Expr offset = number(atomic->operand(0)) - number(target.object);
      Value* isLocal = at.emit(ULt, {offset, target.object->op()->operand(0)});
      Value* exclusive = exclusiveOf(*atomic);
      setExclusive(*atomic, exclusive ? at.emit(Or, {exclusive, isLocal}) : isLocal);
    }
  }
}

void tidyHostCode(Function& host) {
  for (Op* promise : collect(host.body(), Restrict)) promise->replaceWith({promise->operand(0)});
  // The launcher's Scratch sees to these.
  for (Op* last; (last = host.body().yield().previous()) && last->is(Free);) last->erase();
  walk(host.body(), [&](Op& op) {
    // Reading from the device takes a statement of its own, which a volatile load always gets.
    if (op.is(Load) && !op.hasFlag(flag::OnHost)) op.attributes.flags |= flag::Volatile;
    // It may be written thrice.
    Value* sharedBytes = op.is(Launch) ? op.operand(launch_operand::SharedBytes) : nullptr;
    if (sharedBytes && sharedBytes->op()) sharedBytes->name = "total_shared_bytes";
    // Most of the arithmetic is ours, and what has the kernel's own line says nothing.
    if (op.isPure() || op.location == host.location) op.location = {};
  });
}

/// Looks for one function of the carried values that gives both the first `go` and every later one.
class LoopTest {
 public:
  explicit LoopTest(Op& loop) : loop_(loop), start_(Builder::atStart(loop.region()).at(loop.location)) {}

  Value* find() const {
    Value* test = ofArguments(loop_.region().yield().operand(0), 0);
    if (!test || startsAs(test, loop_.operand(0))) return test;
    // The first test may be that of a branch around the loop.
    for (const Op* inner = &loop_; const Op* outer = inner->parentOp(); inner = outer) {
      bool isGuard = loop_.operand(0)->is(1) && outer->is(If) && &inner->parent() == &outer->region(0);
      if (isGuard && startsAs(test, outer->operand(0))) return test;
    }
    return nullptr;
  }

 private:
  Value* ofArguments(Value* next, unsigned depth) const {
    if (!loop_.region().defines(next)) return next;
    for (size_t i = 0; i < loop_.numResults(); ++i)
      if (Carried carried{loop_, i}; carried.next() == next) return carried.argument();
    const Op* op = next->op();
    if (!op || !op->isPure() || depth == kDeepestTest) return nullptr;
    Values operands;
    for (Value* operand : op->operands())
      if (!operands.emplace_back(ofArguments(operand, depth + 1))) return nullptr;
    return start_.create(op->opcode(), operands, {next->type()}, op->attributes).result();
  }

  Value* initially(Value* value) const {
    return value->isArgument() && value->region() == &loop_.region() ? Carried{loop_, value->index()}.initial() : value;
  }

  std::optional<Bits> initialBits(Value* value) const {
    value = initially(value);
    if (value->isConstant()) return value->bits();
    const Op* op = value->op();
    if (!loop_.region().defines(value) || !isEvaluable(*op) || op->has(trait::Library)) return std::nullopt;
    std::vector<Bits> operands;
    for (Value* operand : op->operands()) {
      std::optional<Bits> bits = initialBits(operand);
      if (!bits) return std::nullopt;
      operands.push_back(*bits);
    }
    return evaluate(*op, operands);
  }

  bool startsAs(Value* value, Value* first) const {
    value = initially(value);
    if (!loop_.region().defines(value)) return value == first;
    if (first->isConstant()) return initialBits(value) == first->bits();
    const Op *op = value->op(), *other = first->definedBy(op->opcode());
    return other && op->attributes == other->attributes && value->type() == first->type() &&
           std::ranges::equal(op->operands(), other->operands(), [&](Value* a, Value* b) { return startsAs(a, b); });
  }

  Op& loop_;
  Builder start_;
};

void testFirst(Op& loop) {
  Op& yield = loop.region().yield();
  Value* test = LoopTest(loop).find();
  if (!test) {
    Carried more = addCarried(loop, loop.operand(0));
    more.setNext(yield.operand(0));
    test = more.argument();
    test->name = "more";
  }
  Op* position = test->op() && loop.region().defines(test) ? test->op()->next() : &loop.region().front();
  yield.setOperand(0, Builder(*position).create(Opcode::LoopTest, {test}, {Type::Bool}).result());
  loop.setOperand(0, loop.function().boolean(true));
}

}  // namespace

void convertToPrintForm(Function& function) {
  const Region& body = function.body();
  if (function.kind == Function::Kind::Host) tidyHostCode(function);
  for (Op* op : collect(body, isNarrowArithmetic)) widen(*op);
  // Where an array has its place, its size no longer matters.
  for (Op* array : collect(body, Shared))
    if (offsetOf(*array)) array->setOperand(0, function.integer(Type::I64, 0));
  if (function.kind == Function::Kind::Kernel) {
    exemptLocalArrays(function);
    fuseVectorAccesses(function);
  }
  for (Op* loop : collect(body, Loop)) {
    rewrite::absorbGuard(*loop);
    testFirst(*loop);
  }
  rewrite::removeDeadValues(body);
}

}  // namespace unweave::cuda
