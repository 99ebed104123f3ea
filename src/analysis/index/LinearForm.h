// Indices and addresses as sums of digit * coefficient, where a coefficient is the same throughout a launch.
#pragma once

#include <unordered_set>

#include "ir/IR.h"

namespace unweave::analysis {

/// What varies in a term: an integer value, or the number of a loop's iteration. With neither, the term is fixed.
struct Digit {
  ir::Value* value = nullptr;
  ir::Op* loop = nullptr;

  explicit operator bool() const { return value || loop; }
  bool operator==(const Digit&) const = default;
};

struct Term {
  int64_t factor = 1;
  ir::Values invariants;  ///< Further factors, as signed integers.
  Digit digit;
};

/// Equal to what it was made from, modulo the range of that type, provided that no widened value wrapped.
struct LinearForm {
  struct Promoted {
    ir::Value* value;
    bool asUnsigned;
  };

  std::vector<Term> terms;
  std::vector<Promoted> widened;
  ir::Value* base = nullptr;  ///< Of an address: the pointer from which the terms count bytes.
};

class Linearizer {
 public:
  /// The `opaque` values are digits wherever they stand inside an expression.
  Linearizer(const ir::Op& launch, std::unordered_set<const ir::Value*> opaque);

  /// Whether the host can compute it before the launch.
  bool isInvariant(const ir::Value* value) const;

  /// Opens up an integer or a pointer as far as the next digits. What cannot be opened is its own single digit.
  LinearForm expand(ir::Value* value) const;

 private:
  class Expansion;

  const ir::Region* kernel_;
  std::unordered_set<const ir::Value*> opaque_;
  std::unordered_set<const ir::Value*> invariant_;
};

/// A quotient or a remainder. Shifts and masks count, with their power of two.
struct Division {
  ir::Value* dividend;
  ir::Value* divisor;
  bool isRemainder;
};
std::optional<Division> divisionOf(const ir::Value* value);
/// The same, if it is by an invariant.
std::optional<Division> divisionOf(const ir::Value* value, const Linearizer& linearizer);

}  // namespace unweave::analysis
