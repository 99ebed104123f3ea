// The part of Interval.h that deals with floats. It is for Interval.cpp.
#pragma once

#include "analysis/index/Interval.h"

namespace unweave::analysis {

/// The place of a float in the order -inf ... -0, NaN, +0 ... +inf. A NaN is at 0.
int64_t rankOf(ir::Bits bits, ir::Type type);

/// `resultOf` and `narrowOperands`, for an operation that takes or gives a float.
Interval resultWithFloats(const ir::Op& op, std::span<const Interval> operands);
void narrowFloats(const ir::Op& op, Interval result, std::span<Interval> operands);

}  // namespace unweave::analysis
