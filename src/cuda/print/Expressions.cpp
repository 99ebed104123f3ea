// Arithmetic. Whatever may wrap is computed without a sign, and what C++ leaves undefined goes through a helper, unless
// the operands are known to be harmless.
#include "cuda/print/Expressions.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cuda/print/Writer.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

namespace {

struct Comparison {
  Opcode opcode;
  std::string_view symbol, mirrored, opposite, mirroredOpposite;
};

constexpr Comparison kComparisons[] = {
    {Eq, "==", "==", "!=", "!="},
    {Ne, "!=", "!=", "==", "=="},
    {SLt, "<", ">", ">=", "<="},
    {SLe, "<=", ">=", ">", "<"},
    {ULt, "<", ">", ">=", "<="},
    {ULe, "<=", ">=", ">", "<"},
    {FEq, "==", "==", "!=", "!="},
    {FNe, "!=", "!=", "==", "=="},
    {FLt, "<", ">"},
    {FLe, "<=", ">="},
};

struct BitFunction {
  Opcode opcode;
  std::string_view of32, of64, onHost;
};

constexpr BitFunction kBitFunctions[] = {
    {PopCount, "__popc", "__popcll", "pop_count"},         {LeadingZeros, "__clz", "__clzll", "leading_zeros"},
    {BitReverse, "__brev", "__brevll", "bit_reverse"},     {SMulHigh, "__mulhi", "__mul64hi", "multiply_high"},
    {UMulHigh, "__umulhi", "__umul64hi", "multiply_high"},
};

std::string_view coordinateName(Opcode opcode) {
  return opcode == ThreadIdx  ? "threadIdx"
         : opcode == BlockIdx ? "blockIdx"
         : opcode == BlockDim ? "blockDim"
                              : "gridDim";
}

bool isNegativeLiteral(const Value* value) {
  if (!value->isConstant()) return false;
  return isFloat(value->type()) ? value->asFloat() < 0 : value->asInteger() < 0 && value->asInteger() > -INT32_MAX;
}

}  // namespace

Expressions::Expressions(const Function& function, Target target, Helpers& helpers, Typing::Declared declared)
    : target_(target),
      helpers_(helpers),
      pointsTo_(function),
      typing_(function, pointsTo_, bounds_, std::move(declared)),
      variables_(function) {
  if (isOnDevice()) keptApart_ = sumsToKeepApart(function, pointsTo_);
}

CExpression Expressions::of(const Value* value) {
  if (value->isLiteral()) return literalOf(value);
  if (auto found = bound_.find(value); found != bound_.end()) return found->second;
  if (!variables_.isInlined(value->op()))
    internalError(fmt::format("'{}' is printed before it is declared", value->name));
  return compute(*value->op());
}

CExpression Expressions::literalOf(const Value* value) const {
  CType type = CType::of(value->type());
  // A NaN keeps its bits where it can.
  double number = isFullFloat(type.type) ? value->asFloat() : 0;
  bool needsMacro = isOnDevice() ? std::isinf(number) && target_ != Target::Nvrtc : !std::isfinite(number);
  return needsMacro ? nonFinite(type, value->bits()) : literal(type, value->bits());
}

CExpression Expressions::negationOf(const Value* condition) {
  const Op* op = condition->op();
  if (op && variables_.isInlined(op)) {
    if (op->is(Not)) return of(op->operand(0));
    if (op->info().shape == Shape::IntCompare || op->is(FEq) || op->is(FNe)) return comparison(*op, true);
  }
  return prefixed("!", of(condition), {Type::Bool});
}

CExpression Expressions::signedAs(const Value* value, bool isSigned) { return withSign(of(value), isSigned); }

CExpression Expressions::helper(std::string_view name, const std::vector<CExpression>& arguments, const CType& result,
                                bool namesType) {
  return call(helpers_.use(name) + (namesType ? "<" + result.spelling() + ">" : ""), arguments, result);
}

CExpression Expressions::compute(const Op& op) {
  switch (op.info().shape) {
    case Shape::IntUnary:
    case Shape::IntBinary: return integerArithmetic(op);
    case Shape::IntCompare:
    case Shape::FloatCompare: return comparison(op, false);
    case Shape::FloatUnary:
    case Shape::FloatBinary:
    case Shape::FloatTernary: return floatArithmetic(op);
    case Shape::Cast: return conversion(op);
    case Shape::Atomic: return atomic(op);
    default: break;
  }
  if (op.has(trait::Convergent | trait::Orders)) return collective(op);
  if (op.isPure() && op.operands().empty())
    return {fmt::format("{}.{}", coordinateName(op.opcode()), "xyz"[op.attributes.axis]), {Type::I32, true}};
  switch (op.opcode()) {
    case Select: return select(op);
    case PtrAdd: return pointerArithmetic(op);
    case Load: return load(op);
    case Store: return store(op);
    case Print: return print(op);
    case Opcode::LoopTest:
    case Specialize: return of(op.operand(0));
    case Separable: return separable(op);
    default: internalError(fmt::format("'{}' cannot be written in CUDA", op.info().mnemonic));
  }
}

CExpression Expressions::integerArithmetic(const Op& op) {
  bool isBool = op.result()->type() == Type::Bool;
  auto infix = [&](std::string_view symbol) {
    CExpression left = of(op.operand(0)), right = of(op.operand(1));
    return binary(left, symbol, right.literal ? cast(right, left.type) : right);
  };
  switch (op.opcode()) {
    case Add: return wrappingArithmetic(op, "+");
    case Sub: return wrappingArithmetic(op, "-");
    case Mul: return wrappingArithmetic(op, "*");
    case And: return infix(isBool ? "&&" : "&");
    case Or: return infix(isBool ? "||" : "|");
    case Xor: return infix(isBool ? "!=" : "^");
    case Not: {
      if (isBool) return negationOf(op.operand(0));
      CExpression operand = of(op.operand(0));
      return prefixed("~", operand, operand.type);
    }
    case SDiv:
    case UDiv:
    case SRem:
    case URem: return division(op);
    case Shl:
    case LShr:
    case AShr: return shift(op);
    case SMin:
    case SMax:
    case UMin:
    case UMax: {
      bool isSigned = *signOfOperands(op.opcode());
      CExpression left = signedAs(op.operand(0), isSigned);
      return call(op.is(SMin) || op.is(UMin) ? "min" : "max", {left, signedAs(op.operand(1), isSigned)}, left.type);
    }
    default: return bitFunction(op);
  }
}

CExpression Expressions::wrappingArithmetic(const Op& op, std::string_view symbol) {
  CExpression left = of(op.operand(0)), right = of(op.operand(1));
  if (op.is(Add) && isNegativeLiteral(op.operand(1))) {
    symbol = "-";
    right = literal(right.type, truncated(-op.operand(1)->bits(), right.type.type));
  }
  if (!bounds_.fitsSigned(op) && !left.type.isUnsigned && !right.type.isUnsigned) {
    CExpression& cheaper = right.literal && (op.is(Add) || !isNegativeLiteral(op.operand(1))) ? right : left;
    cheaper = withSign(cheaper, false);
  }
  return op.is(Sub) && op.operand(0)->is(0) && !left.type.isUnsigned && !right.type.isUnsigned
             ? prefixed("-", right, right.type)
             : binary(left, symbol, right);
}

CExpression Expressions::division(const Op& op) {
  bool isSigned = *signOfOperands(op.opcode()), isQuotient = op.is(SDiv) || op.is(UDiv);
  const Value *x = op.operand(0), *y = op.operand(1);
  analysis::Interval divisor = bounds_.of(y);
  if (divisor.low < 1 && divisor.high > -2) {
    CExpression dividend = signedAs(x, isSigned);
    return helper(isQuotient ? "divide" : "modulo", {dividend, signedAs(y, isSigned)}, dividend.type);
  }
  std::string_view symbol = isQuotient ? "/" : "%";
  if (bounds_.isNonNegative(x) && divisor.low >= 1) return binary(of(x), symbol, of(y));
  return binary(signedAs(x, isSigned), symbol, signedAs(y, isSigned));
}

CExpression Expressions::shift(const Op& op) {
  const Value* x = op.operand(0);
  analysis::Interval count = bounds_.of(op.operand(1));
  CExpression shifted = !op.is(Shl) && bounds_.isNonNegative(x) ? of(x) : signedAs(x, op.is(AShr));
  if (count.low >= 0 && count.high < bitWidth(x->type()))
    return binary(shifted, op.is(Shl) ? "<<" : ">>", of(op.operand(1)));
  return helper(op.is(Shl) ? "shift_left" : "shift_right", {shifted, of(op.operand(1)).bare()}, shifted.type);
}

CExpression Expressions::bitFunction(const Op& op) {
  const BitFunction& function = *std::ranges::find(kBitFunctions, op.opcode(), &BitFunction::opcode);
  std::vector<CExpression> arguments;
  for (const Value* operand : op.operands()) arguments.push_back(signedAs(operand, op.is(SMulHigh)));
  CType type = arguments[0].type;
  if (!isOnDevice()) return helper(function.onHost, arguments, type);
  std::string name(type.type == Type::I64 ? function.of64 : function.of32);
  if (!op.is(PopCount) && !op.is(LeadingZeros)) return call(name, arguments, type);
  // Whether a count has a sign depends on the version of CUDA.
  return cast(call(name, arguments, {Type::I32, true}), {type.type});
}

CExpression Expressions::comparison(const Op& op, bool isNegated) {
  const Comparison& spelling = *std::ranges::find(kComparisons, op.opcode(), &Comparison::opcode);
  const Value *x = op.operand(0), *y = op.operand(1);
  bool isMirrored = x->isLiteral();
  if (isMirrored) std::swap(x, y);
  std::string_view symbol = isMirrored ? (isNegated ? spelling.mirroredOpposite : spelling.mirrored)
                                       : (isNegated ? spelling.opposite : spelling.symbol);
  CExpression left = of(x), right = of(y);
  if (x->type() == Type::Ptr) {
    CType any = CType::pointer(Element::nothing(), true);
    if (y->isLiteral() || left.type.pointee->name != right.type.pointee->name) right = cast(right, any);
  } else if (isInteger(x->type()) && x->type() != Type::Bool) {
    bool areNatural = bounds_.isNonNegative(x) && bounds_.isNonNegative(y) && !y->is(0);
    std::optional<bool> sign = areNatural ? std::nullopt : signOfOperands(op.opcode());
    if (left.narrow && left.narrow->type.type == Type::I32 && right.literal && right.narrow &&
        (areNatural || ((op.is(Eq) || op.is(Ne)) && y->is(1))))
      left = CExpression(left.bare());
    left = withSign(left, sign.value_or(!left.type.isUnsigned));
    right = right.literal ? literal(left.type, *right.literal) : cast(right, left.type);
  }
  return binary(left, symbol, right);
}

CExpression Expressions::floatArithmetic(const Op& op) {
  CType type{op.result()->type()};
  std::vector<CExpression> operands;
  for (const Value* operand : op.operands()) operands.push_back(of(operand));
  auto infix = [&](std::string_view symbol) { return binary(operands[0], symbol, operands[1]); };
  if (keptApart_.contains(&op))
    return call(fmt::format("__{}{}_rn", type.type == Type::F32 ? 'f' : 'd', op.is(FAdd) ? "add" : "sub"), operands,
                type);
  switch (op.opcode()) {
    case FAdd:
      if (!isNegativeLiteral(op.operand(1))) return infix("+");
      return binary(operands[0], "-", literalOf(op.function().number(type.type, -op.operand(1)->asFloat())));
    case FSub: return infix("-");
    case FMul: return infix("*");
    case FDiv:
      return isOnDevice() && op.hasFlag(flag::Approximate) && type.type == Type::F32
                 ? call("__fdividef", operands, type)
                 : infix("/");
    case FNeg: return prefixed("-", operands[0], type);
    case ZeroWinsMul: return helper("zmul", operands, type);
    case Digamma: return cast(helper("digamma", operands, {Type::F64}), type);
    case BesselJ:
    case BesselY:
    case Ldexp: {
      CExpression& whole = operands[op.is(Ldexp)];
      whole = helper("saturate_cast", {whole}, {Type::I32}, true);
      break;
    }
    default: break;
  }
  return call(mathFunction(op, isOnDevice()), operands, type);
}

CExpression Expressions::conversion(const Op& op) {
  const Value* x = op.operand(0);
  Type to = op.result()->type();
  CExpression source = of(x);
  if (auto isSigned = signOfOperands(op.opcode())) {
    if (x->type() == Type::Bool)
      return *isSigned ? cast(choice(source, literal({}, ~0U), literal({}, 0)), {to}) : cast(source, {to});
    // Narrow operands have been promoted to int on the way, which a cast to their own type undoes.
    return cast(bounds_.isNonNegative(x) ? source : withSign(source, *isSigned), {to});
  }
  switch (op.opcode()) {
    case Trunc:
      if (to != Type::Bool) return cast(source, {to, source.type.isUnsigned});
      return binary(binary(source, "&", literal(source.type, 1)), "!=", literal(source.type, 0));
    case FloatCast: return cast(source, {to});
    case FToS:
    case FToU:
      if (isOnDevice() && x->type() == Type::F32 && to == Type::I32)
        return call(op.is(FToS) ? "__float2int_rz" : "__float2uint_rz", {source}, {to, op.is(FToU)});
      if (to == Type::Bool)
        return binary(source,
                      op.is(FToS) ? "<=" : ">=", literalOf(op.function().number(x->type(), op.is(FToS) ? -1 : 1)));
      return helper("saturate_cast", {source}, {to, op.is(FToU)}, true);
    case PtrToInt: return cast(source, {to, true});
    case IntToPtr: return cast(source, CType::of(Type::Ptr));
    default: return reinterpretation(op);
  }
}

CExpression Expressions::reinterpretation(const Op& op) {
  CType to{op.result()->type()};
  CExpression source = of(op.operand(0));
  if (bitWidth(to.type) == 16) return cast(source, to);
  if (!isOnDevice()) return helper("cast_bits", {source}, to, true);
  switch (to.type) {
    case Type::I32: return call("__float_as_int", {source}, to);
    case Type::I64: return call("__double_as_longlong", {source}, to);
    case Type::F32: return call(source.type.isUnsigned ? "__uint_as_float" : "__int_as_float", {source}, to);
    default: return call("__longlong_as_double", {source}, to);
  }
}

CExpression Expressions::select(const Op& op) {
  CExpression condition = of(op.operand(0)), ifTrue = of(op.operand(1)), ifFalse = of(op.operand(2));
  CType type = ifTrue.literal ? ifFalse.type : ifTrue.type;
  if (type.type == Type::Ptr) {
    if (type.pointee->size == 0) type.pointee = ifFalse.type.pointee;
    type.isConst = ifTrue.type.isConst || ifFalse.type.isConst;
  }
  CExpression chosen = choice(condition, cast(ifTrue, type), cast(ifFalse, type));
  chosen.type = type;
  return chosen;
}

CExpression Expressions::separable(const Op& op) {
  std::vector<std::string> digits;
  for (size_t i = 1; i < op.operands().size(); i += 2)
    digits.push_back(fmt::format("{{{}, {}}}", of(op.operand(i)).text, of(op.operand(i + 1)).text));
  return helper("separable", {of(op.operand(0)), {"{" + joined(digits) + "}"}}, {Type::Bool});
}

}  // namespace unweave::cuda
