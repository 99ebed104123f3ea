// C++ types and expressions, with only the brackets and casts that they need.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/Scalar.h"

namespace unweave::cuda {

struct Element;
using ElementRef = std::shared_ptr<const Element>;

/// A scalar or a pointer.
struct CType {
  ir::Type type = ir::Type::I32;
  bool isUnsigned = false;
  ElementRef pointee;
  bool isConst = false;  ///< Of the pointee.

  static CType pointer(ElementRef pointee, bool isConst = false) {
    return {ir::Type::Ptr, false, std::move(pointee), isConst};
  }
  /// A pointer is a void*.
  static CType of(ir::Type type, bool isUnsigned = false);

  std::string spelling() const;
  bool operator==(const CType& other) const { return spelling() == other.spelling(); }
};

/// What an array is made of.
struct Element {
  struct Field {
    uint64_t offset;
    CType type;
    std::string path;  ///< Such as ".w[2]". It is empty if the element is itself a scalar.
  };

  std::string name;
  uint64_t size = 0;
  std::vector<Field> fields;

  static ElementRef of(const CType& scalar);
  static ElementRef byte();
  /// void
  static ElementRef nothing();
  /// Such as float4. Null if CUDA has none.
  static ElementRef vector(ir::Type scalar, size_t count);

  bool isStruct() const { return !fields.empty() && !fields[0].path.empty(); }
};

/// From the tightest.
enum class Precedence : uint8_t { Postfix, Unary, Product, Sum, Shift, Relation, Equality, Bitwise, And, Or, Choice };

struct CExpression {
  /// The parts of `left symbol right`.
  struct Operation {
    std::string left, symbol, right;
  };

  std::string text;
  CType type;
  Precedence precedence = Precedence::Postfix;
  std::optional<ir::Bits> literal;
  /// The same number as a narrower integer, for where C++ converts it by itself.
  std::shared_ptr<const CExpression> narrow;
  std::optional<Operation> operation;

  /// The text, in brackets if it binds less tightly than this.
  std::string within(Precedence outer) const { return precedence > outer ? "(" + text + ")" : text; }
  const CExpression& bare() const { return narrow ? *narrow : *this; }
};

CExpression literal(const CType& type, ir::Bits bits);
/// An infinity or a NaN by the macros of <math.h>, which are constant expressions everywhere.
CExpression nonFinite(const CType& type, ir::Bits bits);
CExpression call(const std::string& function, const std::vector<CExpression>& arguments, CType result);
CExpression prefixed(std::string_view symbol, const CExpression& operand, CType result);
/// Operands of one width. The result has the type that C++ gives it.
CExpression binary(const CExpression& left, std::string_view symbol, const CExpression& right);
CExpression choice(const CExpression& condition, const CExpression& ifTrue, const CExpression& ifFalse);

/// An expression of exactly this type.
CExpression cast(const CExpression& code, const CType& type);
/// The same width, with or without a sign.
CExpression withSign(const CExpression& code, bool isSigned);
/// An expression that can be assigned to this type.
CExpression assignable(const CExpression& code, const CType& type);
/// `target = value`, or a compound assignment that does the same.
std::string assignment(const CExpression& target, const CExpression& value);

}  // namespace unweave::cuda
