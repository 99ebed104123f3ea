#pragma once

#include "autodiff/schedule/Strays.h"

namespace unweave::autodiff {

/// What a gradient holds when the backward function is called.
enum class GradientStart : uint8_t {
  Sum,              ///< Something to add to.
  Garbage,          ///< Every element is to be overwritten.
  GarbageWhereRead  ///< Just the elements that the kernel reads are, and the buffer's extent is not known.
};

/// A buffer that a kernel only loads from, through pointers that lead nowhere else.
struct InputGradient {
  ir::Value *buffer, *gradient;
  GradientStart start;
  std::vector<ir::Op*> loads;  ///< All that the replay has, in program order.
};

/// Decides how the sweep writes these gradients, which it has so far added to atomically, and clears what needs that.
void scheduleInputGradients(ir::Op& launch, const std::vector<InputGradient>& inputs, const SweepRecord& record);

}  // namespace unweave::autodiff
