// Interval arithmetic on the IR's integers, which wrap. It trusts no flag: a program that overflows is still bounded.
#pragma once

#include <algorithm>

#include "ir/IR.h"

namespace unweave::analysis {

/// The values of an integer as a signed number, of a Bool as 0 and 1, and of a float as its rank (FloatInterval.h). Of
/// a pointer it is the offset from its object. The default is empty.
struct Interval {
  int64_t low = 0, high = -1;

  static Interval of(ir::Type type);
  static Interval of(ir::Bits bits, ir::Type type);
  static Interval exactly(int64_t number) { return {number, number}; }

  bool isEmpty() const { return low > high; }
  bool isExact() const { return low == high; }
  bool is(int64_t number) const { return low == number && high == number; }
  bool contains(Interval other) const { return other.isEmpty() || (low <= other.low && other.high <= high); }
  bool operator==(const Interval&) const = default;

  friend Interval operator&(Interval a, Interval b) { return {std::max(a.low, b.low), std::min(a.high, b.high)}; }
  friend Interval operator|(Interval a, Interval b) {
    return a.isEmpty() ? b : b.isEmpty() ? a : Interval{std::min(a.low, b.low), std::max(a.high, b.high)};
  }
};

/// Holds any sum or product of two ends.
using Wide = __int128;

/// The integers from `low` to `high`, after they have wrapped into a type.
Interval wrapped(Wide low, Wide high, ir::Type type);

/// What an evaluable operation, other than a `select`, can give. No operand is empty. Where all are exact and none is a
/// NaN, so is this.
Interval resultOf(const ir::Op& op, std::span<const Interval> operands);

/// Of an `add`, `sub` or `mul`: whether it can overflow as signed, and what it gives where it does not.
bool mayWrap(const ir::Op& op, Interval a, Interval b);
Interval resultUnlessWrapped(const ir::Op& op, Interval a, Interval b);

/// Narrows the operands of an evaluable operation to those that can give a result in this interval.
void narrowOperands(const ir::Op& op, Interval result, std::span<Interval> operands);

}  // namespace unweave::analysis
