#pragma once

#include <bit>
#include <unordered_map>

#include "cpu/plan/Addressing.h"

namespace unweave::cpu {

/// How a value differs from lane to lane of a gang.
struct LanePattern {
  enum class Kind : uint8_t {
    Linear,         ///< Lane i holds lane 0's value plus i * stride, wrapping. With stride 0 it is uniform.
    UsuallyLinear,  ///< The same, but only as a guess that is worth testing.
    Varying
  };

  Kind kind = Kind::Varying;
  int64_t stride = 0;
  /// Of a linear integer: how many low bits of lane 0 are zero.
  unsigned lowZeros = 0;
  /// Of a linear integer that is known not to be negative in any lane: the most that it can be.
  std::optional<int64_t> maximum;

  bool isLinear() const { return kind == Kind::Linear; }
  bool isUniform() const { return isLinear() && stride == 0; }
  /// Whether lane 0 is always zero, as it is for a thread's lane in its warp.
  bool startsAtZero() const { return maximum && std::bit_width(static_cast<uint64_t>(*maximum)) <= lowZeros; }
  bool operator==(const LanePattern&) const = default;
};

/// The pattern of each value of a kernel, for gangs of threads that are consecutive within their block. Where a pure
/// operation has a linear result, lane 0 of that follows from lane 0 of its operands.
class LanePatterns {
 public:
  /// No launch may have more than `maxBlocks` along x.
  LanePatterns(const ir::Function& kernel, unsigned lanes, const Addressing& addressing, int64_t maxBlocks);

  LanePattern of(const ir::Value* value) const;
  /// Whether the lanes that reach an `if` or a `loop` all go through it in the same way.
  bool staysTogether(const ir::Op& control) const;
  /// Whether a linear integer is the same pattern when extended, as it does not wrap within the gang.
  bool extendsExactly(const ir::Value* value, bool isSigned) const;

 private:
  class Solver;

  unsigned lanes_;
  std::unordered_map<const ir::Value*, LanePattern> patterns_;
};

}  // namespace unweave::cpu
