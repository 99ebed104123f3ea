#pragma once

#include <deque>
#include <unordered_map>

#include "ir/IR.h"

namespace unweave::cuda {

struct Variable {
  ir::Values values;            ///< No two are alive at once. The first is the first to be defined.
  const ir::Op* declaredAt;     ///< The statement that holds every definition, or is the first of them.
  bool mayBeUndefined = false;  ///< Some path gives it no value.

  std::string name() const;
};

/// Decides, for a function in print form, which operations are written inside the statement that uses them, and which
/// of the other values share a variable.
class Variables {
 public:
  explicit Variables(const ir::Function& function);

  bool isInlined(const ir::Op* op) const { return sites_.contains(op); }
  /// Null for literals, parameters, inlined values, storage and the lanes of a vector.
  const Variable* of(const ir::Value* value) const;
  std::vector<const Variable*> declaredAt(const ir::Op& statement) const;
  /// The variables that the expression for `value` reads.
  std::vector<const Variable*> readBy(const ir::Value* value) const;

 private:
  struct Position {
    size_t start, end;       ///< In the order of walk. The end is that of the last nested operation.
    size_t writes, effects;  ///< How many of each stand before it.
  };
  using Sites = std::vector<const ir::Op*>;

  void number(const ir::Region& region, Position& counts);
  void findLongExpressions(const ir::Function& function);
  void chooseInlining(const ir::Region& region);
  Sites sitesOf(const ir::Value* value) const;
  bool mayMoveTo(const ir::Op& op, const ir::Op& site) const;

  void coalesce(const ir::Function& function);
  void merge(const ir::Value* a, const ir::Value* b);
  size_t pointOf(const ir::Value* value) const;
  bool isAliveAt(const ir::Value* value, const ir::Value* other) const;
  void place(Variable& variable);

  std::unordered_map<const ir::Op*, Position> positions_;
  std::unordered_map<const ir::Op*, unsigned> lengths_;
  std::unordered_map<const ir::Op*, Sites> sites_;  ///< The statements in which an inlined operation is written.
  std::deque<Variable> variables_;
  std::unordered_map<const ir::Value*, Variable*> variableOf_;
  std::unordered_map<const ir::Op*, std::vector<const Variable*>> declarations_;
};

}  // namespace unweave::cuda
