#pragma once

#include "ir/Builder.h"

namespace unweave::rewrite {

/// Host scalars that can be assigned while code is being built. `promote` then threads them through the branches and
/// loops as ordinary values.
class MutableVariables {
 public:
  class Variable {
   public:
    ir::Value* get(const ir::Builder& at) const { return at.load(type_, cell_); }
    void set(const ir::Builder& at, ir::Value* value) const { at.store(cell_, value); }
    ir::Type type() const { return type_; }
    const std::string& name() const { return cell_->name; }

   private:
    friend class MutableVariables;
    Variable(ir::Value* cell, ir::Type type) : cell_(cell), type_(type) {}

    ir::Value* cell_;
    ir::Type type_;
  };

  explicit MutableVariables(ir::Function& function) : function_(function) {}

  /// It is zero until it is set.
  Variable declare(ir::Type type, std::string name);
  /// The function is not valid IR until this has been called.
  void promote();

 private:
  using State = ir::Values;  ///< By the number of the variable.

  std::optional<size_t> numberOf(const ir::Op& access) const;
  void promote(const ir::Region& region, State& state) const;
  void promoteIf(ir::Op& branch, State& state) const;
  void promoteLoop(ir::Op& loop, State& state) const;

  ir::Function& function_;
  std::vector<Variable> variables_;
};

using Variable = MutableVariables::Variable;

}  // namespace unweave::rewrite
