#pragma once

#include "autodiff/kinks/Switches.h"

namespace unweave::autodiff {

/// How far a step, such as `x > 0` as a number, is followed to the product in which it becomes a kink.
constexpr unsigned kLongestStep = 6;

/// Finds out how a value behaves where a form is zero, by computing it there and nearby, in double precision and with
/// arbitrary numbers for all else that it depends on.
class Probe {
 public:
  enum class Behaviour : uint8_t {
    Smooth,
    Bent,   ///< It is continuous, with two slopes.
    Steep,  ///< It has an infinite slope, or no value.
    Jumps
  };

  Probe(const AffineForm& form, const Numbering& numbering) : form_(form), numbering_(numbering) {}

  Behaviour behaviourOf(const ir::Value* value);
  /// The results of loops for which the last behaviour was found with arbitrary numbers.
  const std::vector<const ir::Value*>& loopResults() const { return loopResults_; }
  bool vanishes(const ir::Value* value) { return at(value, 0) == 0; }
  /// Whether two values agree there, and have different slopes. Null stands for zero.
  bool crosses(const ir::Value* value, const ir::Value* other);

 private:
  double at(const ir::Value* value, double distance);
  ir::Bits evaluate(const ir::Value* value, unsigned depth);
  ir::Bits compute(const ir::Op& op, unsigned depth);

  const AffineForm& form_;
  const Numbering& numbering_;
  ir::Function scratch_{ir::Function::Kind::Kernel, "probe"};
  std::unordered_map<size_t, ir::Bits> known_;  ///< By number.
  std::vector<const ir::Value*> loopResults_;
};

}  // namespace unweave::autodiff
