// The ways by which derivatives reach a kernel's outputs.
#pragma once

#include <compare>

#include "autodiff/shift/Maxima.h"

namespace unweave::autodiff {

struct Use {
  ir::Op* op;
  unsigned operand;

  ir::Value* value() const { return op->operand(operand); }
  void set(ir::Value* value) const { op->setOperand(operand, value); }
  auto operator<=>(const Use&) const = default;
};

/// The operands from which a value may get a derivative, other than through memory. For the result of a branch or a
/// loop, they are those that it is chosen from.
std::vector<Use> usesBehind(const ir::Value* value);

/// Gives an operand the derivative 0.
void stopGradient(Use use);

/// Goes back from the stores to `outputs`, as far as the maxima, which have no derivative.
class DerivativeFlow {
 public:
  struct Edge {
    Use use;
    ir::Value* consumer;  ///< For a store, a load that may see it. Null if it goes to an output.
  };

  DerivativeFlow(const ir::Region& kernel, const Addresses& addresses, const ir::Values& outputs, const Maxima& maxima);

  /// In a fixed order.
  const std::vector<Edge>& edges() const { return edges_; }
  bool contains(const ir::Value* value) const { return values_.contains(value); }
  bool contains(const ir::Op& write) const { return writes_.contains(&write); }

 private:
  std::vector<Edge> edges_;
  ValueSet values_;
  std::unordered_set<const ir::Op*> writes_;
};

}  // namespace unweave::autodiff
