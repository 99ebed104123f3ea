// An entry's parameters as the user sees them, and where each is among the parameters of its IR function.
#pragma once

#include <functional>

#include "driver/arguments/DataTypes.h"

namespace unweave::driver {

/// A parameter of the source, or a member of one.
struct Parameter {
  std::string name;  ///< In full, such as "p.w[2]".
  const SourceType* type = nullptr;
  std::vector<Parameter> members;
  unsigned index = 0;  ///< Of its first parameter in the IR.

  /// A PackedTensorAccessor counts as its pointer, and this is its own type. Its sizes and strides follow it in the IR.
  const SourceType* accessor = nullptr;
  std::vector<Field> pointee;             ///< The scalars of what a pointer points to.
  std::optional<DataType> pointeeScalar;  ///< Their type, if they have just one.

  const SourceType& declaredType() const { return accessor ? *accessor : *type; }
  /// Its name within what holds it.
  const std::string& shortName() const { return declaredType().name.empty() ? name : declaredType().name; }
  bool isLeaf() const { return type->kind != SourceType::Kind::Struct && type->kind != SourceType::Kind::Array; }
  bool isPointer() const { return type->kind == SourceType::Kind::Pointer; }
  /// A pointer such as void* or char*, whose type does not say what the array holds.
  bool isUntyped() const;
  /// A cudaStream_t or a cudaEvent_t, which is always null.
  bool isHandle() const;
  /// The leaves at or below it, in order.
  std::vector<const Parameter*> leaves() const;
  /// Such as "'x' (const float *)".
  std::string label() const;
};

class Signature {
 public:
  /// It refers to the entry's types.
  explicit Signature(const frontend::Entry& entry);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<const Parameter*>& leaves() const { return leaves_; }
  /// The IR parameter of the first global.
  unsigned firstGlobal() const { return firstGlobal_; }

  /// A parameter or a member by its full name. If there is none, the error lists those that exist.
  const Parameter& find(const std::string& name) const;

  /// The value for each parameter, in order.
  std::vector<const Value*> match(const Arguments& arguments) const;

 private:
  std::string entryName_;
  std::vector<Parameter> parameters_;
  std::vector<const Parameter*> leaves_;
  unsigned firstGlobal_;
};

/// Takes the value of a parameter apart as far as the parameter's type goes.
struct Destructuring {
  std::function<void(const Parameter& leaf, const Value& value)> onLeaf;
  /// Is told of each struct that was given in order instead of by name.
  std::function<void(const Parameter& aggregate)> onSequence;
  /// Whether members may be null or left out.
  bool isPartial = false;

  void operator()(const Parameter& parameter, const Value& value) const;
};

}  // namespace unweave::driver
