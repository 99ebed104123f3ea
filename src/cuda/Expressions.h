#pragma once

#include "cuda/Library.h"
#include "cuda/Rounding.h"
#include "cuda/Typing.h"
#include "cuda/Variables.h"

namespace unweave::cuda {

/// Where code runs. NVRTC sees no headers.
enum class Target : uint8_t { Host, Device, Nvrtc };

/// Writes the values of a function in print form as C++, with the meaning that Ops.def gives them.
class Expressions {
 public:
  Expressions(const ir::Function& function, Target target, Helpers& helpers, Typing::Declared declared = {});

  /// Says what stands for a parameter or a variable from now on.
  void bind(const ir::Value* value, Code code) { bound_[value] = std::move(code); }

  Code of(const ir::Value* value);
  Code negationOf(const ir::Value* condition);
  /// What an operation without regions computes or does, whether it is inlined or not.
  Code compute(const ir::Op& op);

  const Variables& variables() const { return variables_; }
  const Typing& typing() const { return typing_; }
  const analysis::Origins& origins() const { return origins_; }
  Helpers& helpers() const { return helpers_; }

 private:
  // Expressions.cpp
  Code literalOf(const ir::Value* value) const;
  Code signedAs(const ir::Value* value, bool isSigned);
  Code helper(std::string_view name, const std::vector<Code>& arguments, const CType& result, bool namesType = false);
  Code integerArithmetic(const ir::Op& op);
  Code wrappingArithmetic(const ir::Op& op, std::string_view symbol);
  Code division(const ir::Op& op);
  Code shift(const ir::Op& op);
  Code bitFunction(const ir::Op& op);
  Code comparison(const ir::Op& op, bool isNegated);
  Code floatArithmetic(const ir::Op& op);
  Code conversion(const ir::Op& op);
  Code reinterpretation(const ir::Op& op);
  Code select(const ir::Op& op);
  Code separable(const ir::Op& op);

  // Effects.cpp
  Code collective(const ir::Op& op);
  Code print(const ir::Op& op);
  Code load(const ir::Op& op);
  Code store(const ir::Op& op);
  Code atomic(const ir::Op& op);

  // Addresses.cpp
  struct Address;
  Address addressOf(const ir::Value* pointer);
  Address addressAfter(const ir::Op& step);
  Code subscript(const Address& address, uint64_t size);
  Code pointerTo(const Address& address, const ElementRef& wanted);
  std::optional<Code> field(const Address& address, ir::Type type);
  /// The lvalue that an access reads or writes.
  Code place(const ir::Op& access, const ElementRef& element);
  Code pointerTo(const ir::Value* pointer, ir::Type type);
  Code pointerArithmetic(const ir::Op& step);

  bool isOnDevice() const { return target_ != Target::Host; }

  Target target_;
  Helpers& helpers_;
  analysis::Origins origins_;
  Intervals intervals_;
  Typing typing_;
  Variables variables_;
  std::unordered_set<const ir::Op*> keptApart_;
  std::unordered_map<const ir::Value*, Code> bound_;
};

}  // namespace unweave::cuda
