#include "ir/Scalar.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace unweave::ir {
namespace {

constexpr Bits kHalfSign = 0x8000, kHalfNan = 0x7fff;

Bits halfInfinity(Type type) { return kHalfNan >> fractionBits(type) << fractionBits(type); }

/// The power of two that is the smallest denormal.
int leastExponent(Type type) { return type == Type::F16 ? -24 : -133; }

double halfMagnitude(Bits bits, Type type) {
  if (bits >= halfInfinity(type))
    return bits == halfInfinity(type) ? std::numeric_limits<double>::infinity() : std::nan("");
  Bits doublings = std::max<Bits>(bits >> fractionBits(type), 1) - 1;
  Bits significand = bits - (doublings << fractionBits(type));
  return std::ldexp(static_cast<double>(significand), leastExponent(type) + static_cast<int>(doublings));
}

Bits roundedMagnitude(double magnitude, Type type) {
  if (magnitude == 0) return 0;
  if (std::isinf(magnitude)) return halfInfinity(type);
  int lastPlace = std::max(std::ilogb(magnitude) - static_cast<int>(fractionBits(type)), leastExponent(type));
  auto significand = static_cast<Bits>(std::nearbyint(std::ldexp(magnitude, -lastPlace)));
  Bits doublings = lastPlace - leastExponent(type);
  return std::min((doublings << fractionBits(type)) + significand, halfInfinity(type));
}

}  // namespace

double asDouble(Bits bits, Type type) {
  if (isHalf(type)) return std::copysign(halfMagnitude(bits & kHalfNan, type), (bits & kHalfSign) ? -1 : 1);
  return type == Type::F32 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : std::bit_cast<double>(bits);
}

Bits floatBits(double value, Type type) {
  if (!isHalf(type))
    return type == Type::F32 ? std::bit_cast<uint32_t>(static_cast<float>(value)) : std::bit_cast<Bits>(value);
  if (std::isnan(value)) return kHalfNan;
  return (std::signbit(value) ? kHalfSign : 0) | roundedMagnitude(std::fabs(value), type);
}

}  // namespace unweave::ir
