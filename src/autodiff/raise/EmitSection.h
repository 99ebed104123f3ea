#pragma once

#include "autodiff/raise/Section.h"

namespace unweave::autodiff::raising {

struct EmitOptions {
  bool isProvisional, isForSecondOrder;
  /// A group of this many threads is the whole block, whose size is not a constant.
  std::optional<unsigned> blockSize;
};

/// Has the section's result take its derivative from reductions and scans.
void emitSection(const Section& section, const EmitOptions& options);

}  // namespace unweave::autodiff::raising
