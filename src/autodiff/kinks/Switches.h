// The operations at which a function goes over from one formula to another, and the points where they do.
#pragma once

#include "autodiff/kinks/Numbering.h"

namespace unweave::autodiff {

/// A comparison, a maximum, a minimum, an absolute value or either operand of a copysign. It switches where `left`
/// equals `right`. Where `left` is above, a comparison is true and a maximum takes its first operand.
struct Switch {
  ir::Op* op;
  ir::Value *left, *right;
  bool isSign = false;  ///< It is the second operand of a copysign.

  bool isComparison() const { return op->info().shape == ir::Shape::FloatCompare; }
  bool operator==(const Switch&) const = default;
};

std::vector<Switch> switchesOf(ir::Op& op);

/// A constant plus multiples of values, which go by their numbers.
struct AffineForm {
  struct Term {
    ir::Value* value;
    double factor;
  };

  std::map<size_t, Term> terms;
  double constant = 0;
};

/// A way for a switch to tie: `form` is zero, and the conditions hold. There, left - right has the sign of `scale`
/// times the factors times the form.
struct Tie {
  struct Condition {
    ir::Opcode comparison;
    ir::Value *left, *right;
  };

  Switch at;
  AffineForm form;  ///< Its first factor is 1.
  double scale = 1;
  ir::Values factors;
  std::vector<Condition> conditions;
  bool isCurved = false;  ///< The switch is on a function of the form, such as exp(x) - 1.
};

/// The ties of different switches that have the same form. A group comes before those that its form is a factor of.
using Group = std::vector<Tie>;
std::vector<Group> groupByTie(const std::vector<Switch>& switches, const Numbering& numbering);

}  // namespace unweave::autodiff
