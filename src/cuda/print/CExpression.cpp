#include "cuda/print/CExpression.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cuda/print/Writer.h"

namespace unweave::cuda {

using ir::Type;

namespace {

struct Operator {
  std::string_view symbol;
  Precedence precedence;
  bool commutes = false;
};

constexpr Operator kOperators[] = {
    {"*", Precedence::Product, true}, {"/", Precedence::Product},       {"%", Precedence::Product},
    {"+", Precedence::Sum, true},     {"-", Precedence::Sum},           {"<<", Precedence::Shift},
    {">>", Precedence::Shift},        {"<", Precedence::Relation},      {"<=", Precedence::Relation},
    {">", Precedence::Relation},      {">=", Precedence::Relation},     {"==", Precedence::Equality},
    {"!=", Precedence::Equality},     {"&", Precedence::Bitwise, true}, {"|", Precedence::Bitwise, true},
    {"^", Precedence::Bitwise, true}, {"&&", Precedence::And},          {"||", Precedence::Or},
};

const Operator& operatorOf(std::string_view symbol) {
  return *std::ranges::find(kOperators, symbol, &Operator::symbol);
}

Precedence tighter(Precedence precedence) { return static_cast<Precedence>(static_cast<int>(precedence) - 1); }

CExpression signedText(std::string text, const CType& type) {
  Precedence precedence = text[0] == '-' ? Precedence::Unary : Precedence::Postfix;
  return {std::move(text), type, precedence};
}

CExpression floatLiteral(const CType& type, ir::Bits bits) {
  if (ir::isHalf(type.type)) {
    double number = ir::asDouble(bits, type.type);
    if (!std::isfinite(number)) return cast(literal({Type::I16, true}, bits), type);
    return cast(literal({Type::F32}, ir::floatBits(number, Type::F32)), type);
  }
  bool isSingle = type.type == Type::F32;
  double value = ir::asDouble(bits, type.type);
  if (!std::isfinite(value))
    return {isSingle ? fmt::format("__uint_as_float({:#x}u)", bits)
                     : fmt::format("__longlong_as_double((long long){:#x}ull)", bits),
            type};
  std::string digits = isSingle ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return signedText(digits + (isSingle ? "f" : ""), type);
}

CExpression integerLiteral(const CType& type, ir::Bits bits) {
  constexpr ir::Bits kLargestDecimal = 0xffff;
  int64_t value = type.isUnsigned ? static_cast<int64_t>(bits) : ir::asSigned(bits, type.type);
  bool isWide = type.type == Type::I64;
  if (type.type < Type::I32) return signedText(std::to_string(value), type);
  if (!type.isUnsigned && value == (isWide ? INT64_MIN : INT32_MIN))
    return {fmt::format("{}{} - 1", value + 1, isWide ? "LL" : ""), type, Precedence::Sum};

  std::string digits = !type.isUnsigned         ? std::to_string(value)
                       : bits > kLargestDecimal ? fmt::format("{:#x}", bits)
                                                : std::to_string(bits);
  CExpression code = signedText(digits + (type.isUnsigned ? (isWide ? "ull" : "u") : (isWide ? "LL" : "")), type);
  bool fitsInt = value <= INT32_MAX && value >= (type.isUnsigned ? 0 : -INT32_MAX);
  if (fitsInt && (isWide || type.isUnsigned)) {
    CExpression plain = signedText(digits, {});
    plain.literal = ir::truncated(bits, Type::I32);
    code.narrow = std::make_shared<CExpression>(std::move(plain));
  }
  return code;
}

/// To or from a float, or the bits in a short. These functions stay when a build turns the operators of halves off.
CExpression halfConversion(const CExpression& code, const CType& to) {
  auto nameOf = [](const CType& type) {
    if (type.type == Type::I16) return type.isUnsigned ? "ushort" : "short";
    return type.type == Type::F16 ? "half" : type.type == Type::BF16 ? "bfloat16" : "float";
  };
  bool isOfBits = code.type.type == Type::I16 || to.type == Type::I16;
  return call(fmt::format("__{}{}{}", nameOf(code.type), isOfBits ? "_as_" : "2", nameOf(to)), {code}, to);
}

CExpression keywordCast(std::string_view keyword, const CExpression& code, const CType& type) {
  return {fmt::format("{}<{}>({})", keyword, type.spelling(), code.text), type};
}

/// Converts a pointer, leaving to C++ what it does by itself.
CExpression pointerFor(const CExpression& code, const CType& type) {
  if (code.literal) return literal(type, *code.literal);
  CExpression result = code;
  if (code.type.isConst && !type.isConst) result = keywordCast("const_cast", code, CType::pointer(code.type.pointee));
  if (code.type.pointee->name == type.pointee->name || type.pointee->name == "void") return result;
  return keywordCast(code.type.pointee->name == "void" ? "static_cast" : "reinterpret_cast", result, type);
}

}  // namespace

CType CType::of(Type type, bool isUnsigned) {
  return type == Type::Ptr ? pointer(Element::nothing()) : CType{type, isUnsigned && ir::isInteger(type)};
}

std::string CType::spelling() const {
  switch (type) {
    case Type::Bool: return "bool";
    case Type::I8: return isUnsigned ? "unsigned char" : "signed char";
    case Type::I16: return isUnsigned ? "unsigned short" : "short";
    case Type::I32: return isUnsigned ? "unsigned" : "int";
    case Type::I64: return isUnsigned ? "unsigned long long" : "long long";
    case Type::F32: return "float";
    case Type::F64: return "double";
    case Type::F16: return "__half";
    case Type::BF16: return "__nv_bfloat16";
    default: break;
  }
  if (!isConst) return pointee->name + "*";
  return pointee->name.ends_with('*') ? pointee->name + " const*" : "const " + pointee->name + "*";
}

ElementRef Element::of(const CType& scalar) {
  return std::make_shared<Element>(Element{scalar.spelling(), ir::byteSize(scalar.type), {{0, scalar, ""}}});
}

ElementRef Element::byte() { return std::make_shared<Element>(Element{"char", 1}); }
ElementRef Element::nothing() { return std::make_shared<Element>(Element{"void", 0}); }

ElementRef Element::vector(Type scalar, size_t count) {
  constexpr uint64_t kWidestAccess = 16;
  uint64_t size = ir::byteSize(scalar);
  if ((count != 2 && count != 4) || size * count > kWidestAccess || scalar == Type::Ptr) return nullptr;
  if (ir::isHalf(scalar) && count != 2) return nullptr;
  CType type = CType::of(scalar, scalar == Type::I8);
  Element vector{scalar == Type::I8 ? "uchar" : scalar == Type::I64 ? "longlong" : type.spelling(), size * count};
  vector.name += std::to_string(count);
  for (size_t lane = 0; lane < count; ++lane) vector.fields.push_back({lane * size, type, {'.', "xyzw"[lane]}});
  return std::make_shared<Element>(std::move(vector));
}

CExpression literal(const CType& type, ir::Bits bits) {
  CExpression code;
  if (type.type == Type::Bool) {
    code = {bits ? "true" : "false", type};
  } else if (type.type == Type::Ptr) {
    code = bits == 0 ? CExpression{"nullptr", type}
                     : CExpression{fmt::format("({}){}", type.spelling(), bits), type, Precedence::Unary};
  } else {
    code = ir::isFloat(type.type) ? floatLiteral(type, bits) : integerLiteral(type, bits);
  }
  code.literal = bits;
  return code;
}

CExpression nonFinite(const CType& type, ir::Bits bits) {
  double value = ir::asDouble(bits, type.type);
  CExpression magnitude = cast({std::isnan(value) ? "NAN" : "INFINITY", {Type::F32}}, type);
  return value < 0 ? prefixed("-", magnitude, type) : magnitude;
}

CExpression call(const std::string& function, const std::vector<CExpression>& arguments, CType result) {
  std::vector<std::string> texts;
  std::ranges::transform(arguments, std::back_inserter(texts), &CExpression::text);
  return {fmt::format("{}({})", function, joined(texts)), std::move(result)};
}

CExpression prefixed(std::string_view symbol, const CExpression& operand, CType result) {
  bool wouldFuse = symbol == "-" && operand.text[0] == '-';
  return {std::string(symbol) + operand.within(wouldFuse ? Precedence::Postfix : Precedence::Unary), std::move(result),
          Precedence::Unary};
}

CExpression binary(const CExpression& left, std::string_view symbol, const CExpression& right) {
  Precedence precedence = operatorOf(symbol).precedence;
  bool isShift = precedence == Precedence::Shift;
  CType type = left.type;
  if (!isShift && type.type != Type::Ptr) type.isUnsigned |= right.type.isUnsigned;

  // nvcc warns of a negative literal that silently loses its sign.
  if (!isShift && (left.literal || right.literal) && left.type.isUnsigned != right.type.isUnsigned) {
    const CExpression& number = left.type.isUnsigned ? right : left;
    if (number.literal && number.text[0] == '-') return binary(withSign(left, false), symbol, withSign(right, false));
  }

  // One operand of the full type is enough to convert the other.
  bool keepsLeft = isShift || (left.type == type && !(right.type == type && left.literal && left.narrow));
  const CExpression &a = keepsLeft ? left : left.bare(), &b = keepsLeft ? right.bare() : right;
  bool isComparison = precedence == Precedence::Relation || precedence == Precedence::Equality;

  // Few readers know how these rank among the others.
  bool isObscure = isShift || precedence == Precedence::Bitwise;
  Precedence loosest = isObscure ? Precedence::Unary : isComparison ? Precedence::Sum : tighter(precedence);
  if (precedence == Precedence::Or) loosest = tighter(Precedence::And);
  bool isChain =
      a.precedence == precedence && !isComparison && (!isObscure || (a.operation && a.operation->symbol == symbol));
  bool isRightChain = b.precedence == precedence && precedence >= Precedence::And;
  CExpression code{
      fmt::format("{} {} {}", isChain ? a.text : a.within(loosest), symbol, isRightChain ? b.text : b.within(loosest)),
      isComparison ? CType{Type::Bool} : type, precedence};
  code.operation = {a.text, std::string(symbol), b.text};
  return code;
}

CExpression choice(const CExpression& condition, const CExpression& ifTrue, const CExpression& ifFalse) {
  return {fmt::format("{} ? {} : {}", condition.within(Precedence::Or), ifTrue.within(Precedence::Or), ifFalse.text),
          ifTrue.type, Precedence::Choice};
}

CExpression cast(const CExpression& code, const CType& type) {
  if (code.type == type) return code;
  if (type.type == Type::Ptr && code.type.type == Type::Ptr) {
    CExpression pointer = pointerFor(code, type);
    return pointer.type.pointee->name == type.pointee->name ? pointer : keywordCast("static_cast", pointer, type);
  }
  if (code.literal && code.type.type == type.type) return literal(type, *code.literal);
  if (ir::isHalf(type.type) || ir::isHalf(code.type.type)) return halfConversion(code, type);
  bool involvesPointer = type.type == Type::Ptr || code.type.type == Type::Ptr;
  if (involvesPointer) return keywordCast("reinterpret_cast", code, type);

  // A widened number that has become unsigned may no longer equal the narrow one.
  bool isExact = code.narrow && !(code.type.isUnsigned && !code.narrow->type.isUnsigned && !code.literal);
  const CExpression& source =
      (isExact && ir::isInteger(code.type.type)) || type.type == code.type.type ? code.bare() : code;
  if (source.type == type) return source;
  CExpression result = prefixed("(" + type.spelling() + ")", source, type);
  bool isArithmetic = ir::isFloat(type.type) || (ir::isInteger(type.type) && type.type >= Type::I32);
  bool widens = isArithmetic && ir::isInteger(source.type.type) && source.type.type < type.type;
  if (widens) result.narrow = std::make_shared<CExpression>(source);
  return result;
}

CExpression withSign(const CExpression& code, bool isSigned) {
  return cast(code, CType::of(code.type.type, !isSigned));
}

CExpression assignable(const CExpression& code, const CType& type) {
  if (type.type == Type::Ptr) return pointerFor(code, type);
  return (code.literal ? cast(code, type) : code).bare();
}

std::string assignment(const CExpression& target, const CExpression& value) {
  CExpression source = assignable(value, target.type);
  if (source.operation && source.type.type == target.type.type && source.type.type != Type::Bool) {
    auto [left, symbol, right] = *source.operation;
    if (right == target.text && operatorOf(symbol).commutes) std::swap(left, right);
    bool isStep = right == "1" && (symbol == "+" || symbol == "-");
    if (left == target.text)
      return isStep ? symbol + symbol + target.within(Precedence::Postfix)
                    : fmt::format("{} {}= {}", left, symbol, right);
  }
  return target.text + " = " + source.text;
}

}  // namespace unweave::cuda
