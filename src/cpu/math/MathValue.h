#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace llvm {
class IRBuilderBase;
class Value;
}  // namespace llvm

namespace unweave::cpu {

/// A function in this process without side effects, which takes and returns vectors of `lanes`, or scalars if that
/// is 1.
struct Routine {
  const char* symbol;  ///< By which machine code knows it, in whatever process it is loaded.
  void (*address)();
  unsigned lanes;
};

/// An LLVM scalar or vector, of floats, signed integers or conditions, on which C++'s operators emit code. A plain
/// number takes the type of the other operand. Nothing is contracted or reordered.
class MathValue {
 public:
  MathValue(llvm::IRBuilderBase& builder, llvm::Value* value) : builder_(&builder), value_(value) {}

  llvm::Value* value() const { return value_; }
  bool isSingle() const;

  /// A constant of the same type.
  MathValue like(double number) const;

  /// A float as an integer of the same width, and back.
  MathValue bits() const;
  MathValue fromBits() const;
  MathValue toSingle() const;
  MathValue toDouble() const;
  /// The value of an integer, as a float of the same width.
  MathValue toFloat() const;

  enum class Operation : uint8_t {
    Add,
    Subtract,
    Multiply,
    Divide,
    Less,
    LessOrEqual,
    Equal,
    And,
    Or,
    Xor,
    Left,
    Right
  };
  MathValue apply(Operation operation, MathValue other) const;

#define UNWEAVE_MATH_OPERATOR(symbol, operation, left, right)                                                      \
  friend MathValue operator symbol(MathValue a, MathValue b) { return (left).apply(Operation::operation, right); } \
  friend MathValue operator symbol(MathValue a, double b) { return a symbol a.like(b); }                           \
  friend MathValue operator symbol(double a, MathValue b) { return b.like(a) symbol b; }

  UNWEAVE_MATH_OPERATOR(+, Add, a, b)
  UNWEAVE_MATH_OPERATOR(-, Subtract, a, b)
  UNWEAVE_MATH_OPERATOR(*, Multiply, a, b)
  UNWEAVE_MATH_OPERATOR(/, Divide, a, b)
  UNWEAVE_MATH_OPERATOR(<, Less, a, b)
  UNWEAVE_MATH_OPERATOR(>, Less, b, a)
  UNWEAVE_MATH_OPERATOR(<=, LessOrEqual, a, b)
  UNWEAVE_MATH_OPERATOR(>=, LessOrEqual, b, a)
  UNWEAVE_MATH_OPERATOR(&, And, a, b)
  UNWEAVE_MATH_OPERATOR(|, Or, a, b)
  UNWEAVE_MATH_OPERATOR(^, Xor, a, b)
  UNWEAVE_MATH_OPERATOR(<<, Left, a, b)
  UNWEAVE_MATH_OPERATOR(>>, Right, a, b)
#undef UNWEAVE_MATH_OPERATOR

  MathValue equals(MathValue other) const { return apply(Operation::Equal, other); }
  MathValue equals(double number) const { return equals(like(number)); }
  MathValue operator-() const;
  MathValue operator!() const;

  friend MathValue select(MathValue condition, MathValue ifTrue, MathValue ifFalse);
  friend MathValue fma(MathValue a, MathValue b, MathValue c);
  friend MathValue abs(MathValue x);
  friend MathValue sqrt(MathValue x);
  friend MathValue rint(MathValue x);
  friend MathValue copysign(MathValue size, MathValue sign);

  /// As select, but the code of `ifTrue` runs only when some lane needs it, which should be rare.
  friend MathValue selectRarely(MathValue condition, const std::function<MathValue()>& ifTrue, MathValue ifFalse);

  /// Calls the routine as often as it takes to cover the lanes, with `tags` as further arguments of type int.
  static MathValue call(Routine routine, const std::vector<MathValue>& operands, const std::vector<int>& tags);

 private:
  MathValue with(llvm::Value* value) const { return {*builder_, value}; }

  llvm::IRBuilderBase* builder_;
  llvm::Value* value_;
};

inline MathValue fma(MathValue a, double b, MathValue c) { return fma(a, a.like(b), c); }
inline MathValue fma(MathValue a, MathValue b, double c) { return fma(a, b, a.like(c)); }
inline MathValue fma(MathValue a, double b, double c) { return fma(a, a.like(b), a.like(c)); }
inline MathValue select(MathValue condition, double ifTrue, MathValue ifFalse) {
  return select(condition, ifFalse.like(ifTrue), ifFalse);
}

/// These leave a NaN as it is, and are one instruction for each bound.
inline MathValue atMost(MathValue x, double high) { return select(high < x, high, x); }
inline MathValue clamp(MathValue x, double low, double high) { return atMost(select(low > x, low, x), high); }

}  // namespace unweave::cpu
