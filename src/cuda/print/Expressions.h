#pragma once

#include "cuda/print/Helpers.h"
#include "cuda/print/Rounding.h"
#include "cuda/print/Typing.h"
#include "cuda/print/Variables.h"

namespace unweave::cuda {

/// Where code runs. NVRTC sees no headers.
enum class Target : uint8_t { Host, Device, Nvrtc };

/// Writes the values of a function in print form as C++, with the meaning that Ops.def gives them.
class Expressions {
 public:
  Expressions(const ir::Function& function, Target target, Helpers& helpers, Typing::Declared declared = {});

  /// Says what stands for a parameter or a variable from now on.
  void bind(const ir::Value* value, CExpression code) { bound_[value] = std::move(code); }

  CExpression of(const ir::Value* value);
  CExpression negationOf(const ir::Value* condition);
  /// What an operation without regions computes or does, whether it is inlined or not.
  CExpression compute(const ir::Op& op);

  const Variables& variables() const { return variables_; }
  const Typing& typing() const { return typing_; }
  const analysis::PointsTo& pointsTo() const { return pointsTo_; }
  Helpers& helpers() const { return helpers_; }

 private:
  // Expressions.cpp
  CExpression literalOf(const ir::Value* value) const;
  CExpression signedAs(const ir::Value* value, bool isSigned);
  CExpression helper(std::string_view name, const std::vector<CExpression>& arguments, const CType& result,
                     bool namesType = false);
  CExpression integerArithmetic(const ir::Op& op);
  CExpression wrappingArithmetic(const ir::Op& op, std::string_view symbol);
  CExpression division(const ir::Op& op);
  CExpression shift(const ir::Op& op);
  CExpression bitFunction(const ir::Op& op);
  CExpression comparison(const ir::Op& op, bool isNegated);
  CExpression floatArithmetic(const ir::Op& op);
  CExpression conversion(const ir::Op& op);
  CExpression reinterpretation(const ir::Op& op);
  CExpression select(const ir::Op& op);
  CExpression separable(const ir::Op& op);

  // Accesses.cpp
  CExpression collective(const ir::Op& op);
  CExpression print(const ir::Op& op);
  CExpression load(const ir::Op& op);
  CExpression store(const ir::Op& op);
  CExpression atomic(const ir::Op& op);

  // Addresses.cpp
  struct Address;
  Address addressOf(const ir::Value* pointer);
  Address addressAfter(const ir::Op& step);
  CExpression subscript(const Address& address, uint64_t size);
  CExpression pointerTo(const Address& address, const ElementRef& wanted);
  std::optional<CExpression> field(const Address& address, ir::Type type);
  /// The lvalue that an access reads or writes.
  CExpression place(const ir::Op& access, const ElementRef& element);
  CExpression pointerTo(const ir::Value* pointer, ir::Type type);
  CExpression pointerArithmetic(const ir::Op& step);

  bool isOnDevice() const { return target_ != Target::Host; }

  Target target_;
  Helpers& helpers_;
  analysis::PointsTo pointsTo_;
  analysis::ConstantBounds bounds_;
  Typing typing_;
  Variables variables_;
  std::unordered_set<const ir::Op*> keptApart_;
  std::unordered_map<const ir::Value*, CExpression> bound_;
};

}  // namespace unweave::cuda
