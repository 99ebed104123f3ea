#include "rewrite/simplify/Fold.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/Builder.h"
#include "ir/Evaluate.h"
#include "rewrite/simplify/Sums.h"

namespace unweave::rewrite {

using namespace ir;
using enum Opcode;

namespace {

bool isAllOnes(const Value* value) { return value->isConstant() && value->asInteger() == -1; }

bool isPowerOfTwo(const Value* value) { return value->isConstant() && std::has_single_bit(value->bits()); }

Value* operandOf(const Value* value, Opcode opcode) {
  const Op* op = value->definedBy(opcode);
  return op ? op->operand(0) : nullptr;
}

bool areOpposite(const Value* a, const Value* b) { return operandOf(a, Not) == b || operandOf(b, Not) == a; }

/// A constant, or a choice among constants, as the slopes of min, max and abs are.
bool isChoiceOfConstants(const Value* value, unsigned depth = 3) {
  const Op* select = value->definedBy(Select);
  return value->isConstant() || (select && depth > 0 && isChoiceOfConstants(select->operand(1), depth - 1) &&
                                 isChoiceOfConstants(select->operand(2), depth - 1));
}

Value* foldConstants(const Op& op) {
  if (!isEvaluable(op) || op.has(trait::Library) || !std::ranges::all_of(op.operands(), &Value::isLiteral))
    return nullptr;
  if (std::ranges::all_of(op.operands(), &Value::isUndefined)) return op.function().undefined(op.result()->type());
  std::vector<Bits> operands;
  for (const Value* operand : op.operands()) operands.push_back(operand->bits());
  return op.function().constant(op.result()->type(), evaluate(op, operands));
}

Value* foldIntegers(const Builder& at, Opcode opcode, Value* x, Value* y) {
  Type type = x->type();
  Value* zero = at.zero(type);
  auto log2 = [&] { return at.integer(type, std::countr_zero(y->bits())); };
  switch (opcode) {
    case Add:
    case Shl:
    case LShr:
    case AShr: return y->is(0) ? x : nullptr;
    case Sub: return y->is(0) ? x : x == y ? zero : nullptr;
    case Mul: return y->is(1) ? x : y->is(0) ? zero : nullptr;
    case SDiv: return y->is(1) ? x : nullptr;
    case UDiv: return isPowerOfTwo(y) ? at.emit(LShr, {x, log2()}) : nullptr;
    case URem: return isPowerOfTwo(y) ? at.emit(And, {x, at.integer(type, y->bits() - 1)}) : nullptr;
    case And: return isAllOnes(y) || x == y ? x : y->is(0) || areOpposite(x, y) ? zero : nullptr;
    case Or: return y->is(0) || x == y ? x : isAllOnes(y) || areOpposite(x, y) ? at.integer(type, -1) : nullptr;
    case Xor: return y->is(0) ? x : x == y ? zero : isAllOnes(y) ? at.emit(Not, {x}) : nullptr;
    case SMin:
    case SMax:
    case UMin:
    case UMax: return x == y ? x : nullptr;
    default: return nullptr;
  }
}

Value* foldComparison(const Builder& at, Opcode opcode, Value* x, Value* y) {
  if (x == y) return at.boolean(opcode == Eq || opcode == SLe || opcode == ULe);
  // A bool that was widened, to be stored or passed, and is now tested.
  Value* flag = operandOf(x, ZExt);
  if (!flag || flag->type() != Type::Bool || !y->is(0)) return nullptr;
  return opcode == Ne ? flag : opcode == Eq ? at.emit(Not, {flag}) : nullptr;
}

Value* foldNot(const Builder& at, Value* x) {
  const Op* inner = x->op();
  if (!inner) return nullptr;
  auto swapped = [&](Opcode opcode) { return at.emit(opcode, {inner->operand(1), inner->operand(0)}); };
  if (inner->is(Not)) return inner->operand(0);
  // Turning a comparison round while it has other users would hide that the two are opposites.
  if (x->users().size() != 1) return nullptr;
  switch (inner->opcode()) {
    case Eq: return at.emit(Ne, inner->operands());
    case Ne: return at.emit(Eq, inner->operands());
    case SLt: return swapped(SLe);
    case SLe: return swapped(SLt);
    case ULt: return swapped(ULe);
    case ULe: return swapped(ULt);
    default: return nullptr;
  }
}

Value* foldZeroWins(const Builder& at, Value* x, Value* y) {
  if (y->is(0) || y->isUndefined()) return at.zero(x->type());
  if (y->isConstant())
    return std::isfinite(y->asFloat()) ? at.emit(FMul, {x, y}, flag::Contract | flag::Reassociate) : nullptr;
  if (operandOf(x, FNeg) && operandOf(y, FNeg)) return at.emit(ZeroWinsMul, {operandOf(x, FNeg), operandOf(y, FNeg)});
  if (isChoiceOfConstants(x)) std::swap(x, y);
  if (y->isConstant() || !isChoiceOfConstants(y)) return nullptr;
  const Op& choice = *y->op();
  Value* ifTrue = at.emit(ZeroWinsMul, {x, choice.operand(1)});
  return at.select(choice.operand(0), ifTrue, at.emit(ZeroWinsMul, {x, choice.operand(2)}));
}

/// The adjoint of `c ? v + step : v` comes back to v in two parts, one of which is zero.
Value* rejoin(Value* x, Value* y) {
  const Op *a = x->definedBy(Select), *b = y->definedBy(Select);
  if (!a || !b || a->operand(0) != b->operand(0)) return nullptr;
  if (a->operand(1)->is(0)) std::swap(a, b);
  return a->operand(2)->is(0) && b->operand(1)->is(0) && a->operand(1) == b->operand(2) ? a->operand(1) : nullptr;
}

Value* foldFloats(const Builder& at, Opcode opcode, Value* x, Value* y) {
  switch (opcode) {
    case FAdd: return y->is(0) && std::signbit(y->asFloat()) ? x : nullptr;
    case FSub: return y->is(0) && !std::signbit(y->asFloat()) ? x : nullptr;
    case FMul:
    case FDiv: return y->is(1) ? x : y->is(-1) ? at.emit(FNeg, {x}) : nullptr;
    case ZeroWinsMul: return foldZeroWins(at, x, y);
    default: return nullptr;
  }
}

Value* foldSelect(const Builder& at, Value* condition, Value* x, Value* y) {
  if (condition->isLiteral()) return condition->bits() ? x : y;
  if (x == y || y->isUndefined()) return x;
  if (x->isUndefined()) return y;
  if (Value* opposite = operandOf(condition, Not)) return at.select(opposite, y, x);
  if (operandOf(x, Select) == condition) return at.select(condition, x->op()->operand(1), y);
  if (operandOf(y, Select) == condition) return at.select(condition, x, y->op()->operand(2));
  if (x->type() != Type::Bool) return nullptr;
  if (x->is(1)) return at.emit(Or, {condition, y});
  if (y->is(0)) return at.emit(And, {condition, x});
  if (x->is(0)) return at.emit(And, {at.emit(Not, {condition}), y});
  if (y->is(1)) return at.emit(Or, {at.emit(Not, {condition}), x});
  return nullptr;
}

/// The members of a struct are shuffled as integers. Null unless these bits are those of a float, and only become one.
Value* shuffledAs(const Op& shuffle, Type type) {
  const Op* cast = shuffle.operand(1)->definedBy(Bitcast);
  if (!cast || cast->operand(0)->type() != type || shuffle.result()->users().size() != 1) return nullptr;
  Values operands = shuffle.operands();
  operands[1] = cast->operand(0);
  return Builder::after(*shuffle.result()->op()).emit(shuffle.opcode(), operands, shuffle.attributes.flags);
}

Value* foldCast(const Builder& at, Opcode opcode, Value* x, Type type) {
  const Op* inner = x->op();
  if (inner && inner->info().shape == Shape::Shuffle && opcode == Bitcast && isFloat(type))
    return shuffledAs(*inner, type);
  if (!inner || inner->info().shape != Shape::Cast) return nullptr;
  Value* source = inner->operand(0);
  bool isExtension = inner->is(SExt) || inner->is(ZExt);
  switch (opcode) {
    case Trunc: return isExtension || inner->is(Trunc) ? at.resize(source, type, inner->is(SExt)) : nullptr;
    case SExt: return isExtension ? at.cast(inner->opcode(), source, type) : nullptr;
    case ZExt: return inner->is(ZExt) ? at.cast(ZExt, source, type) : nullptr;
    case FloatCast:
      return inner->is(FloatCast) && source->type() == type && bitWidth(type) < bitWidth(inner->result()->type())
                 ? source
                 : nullptr;
    case Bitcast: return inner->is(Bitcast) && source->type() == type ? source : nullptr;
    case IntToPtr: return inner->is(PtrToInt) ? source : nullptr;
    default: return nullptr;
  }
}

/// A `bound` says nothing new of a constant index, so none is lost.
Value* foldPtrAdd(const Builder& at, Value* pointer, const Value* index, int64_t scale) {
  if (index->is(0) || scale == 0) return pointer;
  const Op* inner = pointer->definedBy(PtrAdd);
  if (!inner || !index->isConstant() || !inner->operand(1)->isConstant()) return nullptr;
  int64_t unit = std::gcd(scale, inner->attributes.scale);
  Bits sum =
      index->asInteger() * Bits(scale / unit) + inner->operand(1)->asInteger() * Bits(inner->attributes.scale / unit);
  Type type = asSigned(sum, Type::I64) == static_cast<int32_t>(sum) ? index->type() : Type::I64;
  return at.ptrAdd(inner->operand(0), at.function().constant(type, sum), unit);
}

}  // namespace

Value* fold(Op& op) {
  if (op.operands().empty()) return nullptr;
  if (Value* constant = foldConstants(op)) return constant;
  if (op.has(trait::Commutative) && op.operand(0)->isLiteral() && !op.operand(1)->isLiteral()) {
    Value* literal = op.operand(0);
    op.setOperand(0, op.operand(1));
    op.setOperand(1, literal);
  }

  Builder at(op);
  Value *x = op.operands().front(), *y = op.operands().back();
  if (op.is(FAdd) && op.hasFlag(flag::PartialSum))
    if (Value* whole = rejoin(x, y)) return whole;
  switch (op.info().shape) {
    case Shape::IntBinary:
      if (Value* simpler = foldIntegers(at, op.opcode(), x, y)) return simpler;
      return foldSum(op);
    case Shape::IntCompare: return foldComparison(at, op.opcode(), x, y);
    case Shape::FloatBinary: return foldFloats(at, op.opcode(), x, y);
    case Shape::Cast: return foldCast(at, op.opcode(), x, op.result()->type());
    default: break;
  }
  switch (op.opcode()) {
    case Not: return foldNot(at, x);
    case FNeg: return operandOf(x, FNeg);
    case Select: return foldSelect(at, x, op.operand(1), y);
    case DefinedIf: return x;
    case Specialize: return x->definedBy(Specialize) ? x : nullptr;
    case PtrAdd: return foldPtrAdd(at, x, y, op.attributes.scale);
    default: return nullptr;
  }
}

}  // namespace unweave::rewrite
