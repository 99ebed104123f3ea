#pragma once

#include <bit>
#include <cstdint>

#include "ir/Type.h"

namespace unweave::ir {

/// A value of any type, as its bits extended with zeros.
using Bits = uint64_t;

constexpr Bits truncated(Bits bits, Type type) { return bits & (~Bits{0} >> (64 - bitWidth(type))); }

constexpr int64_t asSigned(Bits bits, Type type) {
  unsigned unused = 64 - bitWidth(type);
  return static_cast<int64_t>(bits << unused) >> unused;
}

double asDouble(Bits bits, Type type);

/// Rounds to the nearest float of that type, with ties to even. As in CUDA, a half's NaN is 0x7fff.
Bits floatBits(double value, Type type);

}  // namespace unweave::ir
