// A float that is converted to an integer changes in steps, and has slope 0. Taken as the bits of a float, though, the
// steps can be as fine as a float's own, as in the fast exponential. These follow the bits that such steps may change.
#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

struct Steps {
  ir::Bits bits = 0;
  ir::Location origin;

  static Steps inAllOf(ir::Type type, ir::Location origin) { return {ir::truncated(~ir::Bits{0}, type), origin}; }
  explicit operator bool() const { return bits != 0; }
  /// Returns whether that added any bits.
  bool merge(const Steps& other);

  /// What becomes of them in an integer operation, of which they are in this operand.
  Steps through(const ir::Op& op, unsigned operand) const;
  /// Whether a float with these bits could pass for a smooth function. Signs and powers of two cannot.
  bool reachFractionOf(ir::Type type) const { return (bits & ((ir::Bits{1} << fractionBits(type)) - 1)) != 0; }

  /// Memory is described by eight bytes, which stand for all that are aligned as they are.
  Steps storedBy(const ir::Op& write) const;
  Steps loadedBy(const ir::Op& read) const;
  Steps loadedAs(ir::Type type) const;
};

}  // namespace unweave::autodiff
