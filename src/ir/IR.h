// A typed SSA form with nested regions, for host and device alike. A value is visible after its definition, in its own
// region and in those nested there. Ops.def lists the operations.
#pragma once

#include <array>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/Attributes.h"
#include "ir/Diagnostic.h"
#include "ir/Opcode.h"
#include "ir/Scalar.h"
#include "ir/Type.h"

namespace unweave::ir {

class Function;
class Op;
class Region;
class Value;

using Values = std::vector<Value*>;

class Value {
 public:
  /// An Undefined value stands where nothing will look, such as a result of the branch that does not compute it.
  enum class Kind : uint8_t { Result, Argument, Constant, Undefined };

  Value(Kind kind, Type type) : kind_(kind), type_(type) {}
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;

  Type type() const { return type_; }
  bool isArgument() const { return kind_ == Kind::Argument; }
  bool isConstant() const { return kind_ == Kind::Constant; }
  bool isUndefined() const { return kind_ == Kind::Undefined; }
  /// Constants and undefined values belong to the function, and are visible everywhere in it.
  bool isLiteral() const { return isConstant() || isUndefined(); }

  /// The operation of which this is a result, or null.
  Op* op() const { return op_; }
  /// The same, if it has this opcode.
  Op* definedBy(Opcode opcode) const;
  /// The operation of which this is a result, or whose region takes it as an argument. Null for a literal or a
  /// parameter.
  Op* definer() const;
  /// The region that defines it; null for a literal.
  Region* region() const;
  /// Its position among the results or the arguments.
  unsigned index() const { return index_; }

  /// Of a literal; zero if it is undefined.
  Bits bits() const { return bits_; }
  int64_t asInteger() const { return asSigned(bits_, type_); }
  double asFloat() const { return asDouble(bits_, type_); }
  /// Whether it is a constant, of any type, that equals `number`. For a Bool, true is 1.
  bool is(double number) const;

  /// Once for each use. Literals do not track their uses.
  const std::vector<Op*>& users() const { return users_; }
  bool isUnused() const { return users_.empty(); }
  void replaceUsesWith(Value* other);

  /// What the source calls it, if anything. Not unique.
  std::string name;

 private:
  friend class Function;
  friend class Op;
  friend class Region;

  Kind kind_;
  Type type_;
  unsigned index_ = 0;
  Op* op_ = nullptr;
  Region* region_ = nullptr;
  Bits bits_ = 0;
  std::vector<Op*> users_;
};

class Op {
 public:
  Op(Opcode opcode, Region* parent);
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  ~Op();

  Opcode opcode() const { return opcode_; }
  bool is(Opcode opcode) const { return opcode_ == opcode; }
  const OpInfo& info() const { return infoOf(opcode_); }
  /// Whether it has any of these traits itself, leaving its regions aside.
  bool has(trait::Set traits) const { return (info().traits & traits) != 0; }
  bool hasFlag(flag::Set flags) const { return (attributes.flags & flags) != 0; }
  bool isAtomic() const { return info().shape == Shape::Atomic; }
  /// Whether it is a load, a store or an atomic, which move one scalar at their first operand. memoryEffectsOf tells
  /// what any operation does to memory.
  bool isAccess() const { return loads() || stores(); }
  bool loads() const { return is(Opcode::Load) || isAtomic(); }
  bool stores() const { return is(Opcode::Store) || isAtomic(); }
  /// Its results depend on its operands and its thread alone, and it has no regions.
  bool isPure() const { return !has(trait::AnyEffect) && regions_.empty(); }

  const Values& operands() const { return operands_; }
  Value* operand(size_t index) const { return operands_[index]; }
  void setOperand(size_t index, Value* value);
  void addOperand(Value* value);
  void eraseOperand(size_t index);

  size_t numResults() const { return results_.size(); }
  Value* result(size_t index = 0) const { return results_[index].get(); }
  Values results() const;
  Value* addResult(Type type);
  void eraseResult(size_t index);

  const std::vector<std::unique_ptr<Region>>& regions() const { return regions_; }
  Region& region(size_t index = 0) const { return *regions_[index]; }
  /// The new region holds just a yield.
  Region& addRegion();

  Region& parent() const { return *parent_; }
  /// The operation whose region holds this one; null at the top of a function.
  Op* parentOp() const;
  Function& function() const;
  /// Neighbours in the region, or null.
  Op* previous() const;
  Op* next() const;

  void moveBefore(Op& other);
  /// Its results must be unused.
  void erase();
  /// Replaces the uses of its results, and erases it.
  void replaceWith(const Values& values);

  Attributes attributes;
  Location location;

 private:
  friend class Region;
  void dropOperands();

  Opcode opcode_;
  Region* parent_;
  std::list<Op>::iterator position_;
  Values operands_;
  std::vector<std::unique_ptr<Value>> results_;
  std::vector<std::unique_ptr<Region>> regions_;
};

/// A list of operations that always ends in a yield.
class Region {
 public:
  Region(Function& function, Op* parent);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  Function& function() const { return *function_; }
  /// Null for the body of a function.
  Op* parentOp() const { return parent_; }
  /// Whether `other` is this region or is nested in it.
  bool encloses(const Region* other) const;
  /// Whether `value` is defined here or in a nested region.
  bool defines(const Value* value) const { return encloses(value->region()); }

  size_t numArguments() const { return arguments_.size(); }
  Value* argument(size_t index) const { return arguments_[index].get(); }
  Values arguments() const;
  Value* addArgument(Type type);
  void eraseArgument(size_t index);

  auto begin() const { return ops_.begin(); }
  auto end() const { return ops_.end(); }
  Op& front() const { return ops_.front(); }
  Op& yield() const { return ops_.back(); }
  bool isEmpty() const { return ops_.size() == 1; }
  /// The operations without the yield, as a list that stays valid while they move.
  std::vector<Op*> ops() const;

  /// Makes an operation with no operands or results. Builder is the convenient way.
  Op& insertBefore(Op& position, Opcode opcode);

 private:
  friend class Op;

  Function* function_;
  Op* parent_;
  std::vector<std::unique_ptr<Value>> arguments_;
  mutable std::list<Op> ops_;
};

/// What is known about a pointer parameter.
struct BufferInfo {
  Layout layout;
  /// While the function runs, no other parameter reaches memory that this one reaches, unless neither writes to it.
  bool noAlias = false;
  /// The parameters into whose buffers its initial contents point.
  std::vector<unsigned> pointsInto;

  bool operator==(const BufferInfo&) const = default;
};

/// What a parameter is for. A derivative starts with the parameters of the function that it was made from, which are
/// primal. Each of the others has a role that no second one has, and is found by that.
struct Role {
  enum Kind : uint8_t {
    Primal,
    DerivativeOf,  ///< Its tangent, cotangent or gradient, or the address of that if it is a scalar.
    ExtentOf,      ///< The size of that buffer in bytes, as an i64.
    Residual,      ///< What the forward function leaves for the backward one.
    Budget,        ///< An i64: the most bytes for the checkpoints of host loops, or 0 for a share of free memory.
  };

  bool isOfPrimal() const { return kind == DerivativeOf || kind == ExtentOf; }
  bool operator==(const Role&) const = default;

  Kind kind = Primal;
  unsigned of = 0;  ///< The index of that primal parameter, the number of a residual, or else 0.
};

/// A host function, or a kernel that was outlined from a launch and whose body one thread runs.
class Function {
 public:
  enum class Kind : uint8_t { Host, Kernel };

  Function(Kind kind, std::string name);
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  Region& body() const { return *body_; }

  size_t numParameters() const { return body_->numArguments(); }
  Value* parameter(size_t index) const { return body_->argument(index); }
  Value* addParameter(Type type, std::string name, BufferInfo buffer = {}, Role role = {});
  /// It must be unused, and come after every parameter whose index is kept anywhere.
  void eraseParameter(size_t index);
  BufferInfo& buffer(size_t index) { return buffers_[index]; }
  const BufferInfo& buffer(size_t index) const { return buffers_[index]; }
  Role& role(size_t index) { return roles_[index]; }
  Role role(size_t index) const { return roles_[index]; }
  /// Null if there is none.
  Value* parameterWith(Role role) const;
  /// In order.
  Values parametersOfKind(Role::Kind kind) const;

  Value* constant(Type type, Bits bits);
  /// A constant of any numeric type.
  Value* number(Type type, double value);
  Value* integer(Type type, int64_t value) { return constant(type, static_cast<Bits>(value)); }
  Value* boolean(bool value) { return constant(Type::Bool, value); }
  Value* undefined(Type type);

  Kind kind;
  std::string name;
  Location location;
  /// Of a kernel that is specialised on it.
  std::optional<std::array<unsigned, 3>> blockShape;

 private:
  std::map<std::pair<Type, Bits>, Value> constants_;
  std::map<Type, Value> undefined_;
  std::vector<BufferInfo> buffers_;
  std::vector<Role> roles_;
  std::unique_ptr<Region> body_;
};

/// The operands of a launch.
namespace launch_operand {
constexpr unsigned Grid = 0, Block = 3, SharedBytes = 6, Count = 7;
}

/// The optional operands, or null: of an atomic, and of a `shared`.
Value* exclusiveOf(const Op& atomic);
Value* offsetOf(const Op& shared);
/// Null removes the operand.
void setExclusive(Op& atomic, Value* exclusive);
void setOffset(Op& shared, Value* offset);
/// Whether `op` is an atomic whose address is known to be the thread's own.
inline bool isExclusive(const Op& op) { return exclusiveOf(op) && exclusiveOf(op)->is(1); }

/// Visits every operation, yields too, each before those nested in it. `visit` may not erase or move any.
template <class Visit>
void walk(const Region& region, Visit&& visit) {
  for (Op& op : region) {
    visit(op);
    for (const auto& nested : op.regions()) walk(*nested, visit);
  }
}

/// The operations that satisfy `wanted`, in the order of walk.
template <class Predicate>
std::vector<Op*> collect(const Region& region, Predicate&& wanted) {
  std::vector<Op*> found;
  walk(region, [&](Op& op) {
    if (std::invoke(wanted, op)) found.push_back(&op);
  });
  return found;
}

std::vector<Op*> collect(const Region& region, Opcode opcode);

/// The traits of an operation and of all that is nested in it, yields aside. A volatile access counts as ordering.
trait::Set deepTraits(const Op& op);

/// The values from outside that a region uses, in order of first use and without literals.
Values freeValues(const Region& region);

}  // namespace unweave::ir
