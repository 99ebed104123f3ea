#pragma once

#include "ir/IR.h"

namespace unweave::cpu {

/// Steps of a reduction, each f(v, shuffle_xor(v, bit)), which gives one result to the lanes that differ in that bit.
struct Butterfly {
  const ir::Value* input = nullptr;
  std::vector<const ir::Op*> steps;  ///< Last first.
  ir::Bits bits = 0;
  /// Whether halving the warp at each step gives the same result, or else the steps may be taken in any order.
  bool halves = true;

  bool coversWarp() const { return bits == 31; }
};

/// It has no steps unless `op` is one.
Butterfly butterflyEndingIn(const ir::Op& op);

}  // namespace unweave::cpu
