// Most addresses are a 32-bit index that differs between lanes, and terms that do not. To test such an address, those
// terms are moved to the other side, so that the lanes need one comparison:
//
//   %p = ptr_add (ptr_add %x, %row scale=4), %i scale=4     =>     -row <= i <= size of x / 4 - 1 - row
#pragma once

#include "analysis/index/IndexExpr.h"
#include "cpu/plan/LanePatterns.h"
#include "ir/Expr.h"

namespace unweave::cpu {

/// The distance of an address from its array, as a uniform number of bytes and a multiple of an index.
class Subscript {
 public:
  /// Nothing if the address is uniform, or has no such form.
  static std::optional<Subscript> of(ir::Value* pointer, ir::Value* array, const LanePatterns& patterns);

  ir::Expr index(const ir::Builder& at) const;
  /// The same, modulo 2^32.
  analysis::IndexExpr polynomial(analysis::Indices& indices) const;
  /// The index of `(x + row)[column]` is a sum that the source did not make, and may have wrapped where the address has
  /// not. This is true if it may have, and null if the index is no such sum.
  ir::Value* mayWrap(const ir::Builder& at) const;

  /// Both are i64, and inclusive.
  struct Limits {
    ir::Expr lowest, highest;
  };
  /// The indices for which the distance plus `start` is at least zero, and less than `places`.
  Limits limits(const ir::Builder& at, ir::Expr start, ir::Expr places) const;

 private:
  struct Term {
    ir::Value* value;
    int64_t factor;
  };

  int64_t sumOfFactors() const;

  ir::Value *array_ = nullptr, *root_ = nullptr;
  std::vector<const ir::Op*> uniformSteps_;  ///< From the root.
  std::vector<Term> terms_;
  int64_t scale_ = 0;
  bool isSigned_ = true;
};

/// Whether a 32-bit index lies outside some limits, which lie within its type.
ir::Expr isOutside(ir::Expr index, Subscript::Limits limits);

}  // namespace unweave::cpu
