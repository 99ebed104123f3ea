#pragma once

#include <string>

#include "ir/IR.h"

namespace unweave::cuda {

struct KernelSource {
  std::string text;
  std::string name;  ///< Of the extern "C" kernel that the text defines.
};

/// Prints an outlined, specialised kernel without tapes as source for NVRTC, with the helpers that it needs and no
/// includes. Its parameters are the function's, in order; a Bool is one byte. A shared array with an offset is dynamic:
/// the launch must supply the total that mergeSharedMemory computed. At a `fail` the thread returns. The kernel must
/// have been through lowerCollectives.
KernelSource printForJit(const ir::Function& kernel);

}  // namespace unweave::cuda
