#pragma once

#include <map>

#include "cuda/print/Expressions.h"
#include "cuda/print/Writer.h"
#include "ir/SourceType.h"

namespace unweave::cuda {

/// All that is said of a kernel outside its IR. The maps are by the index of a parameter.
struct KernelHead {
  std::string name;
  Target target = Target::Device;
  ir::LaunchLimits limits;
  std::map<size_t, CType> declared;         ///< Types that the source gives.
  std::map<size_t, CExpression> globals;    ///< These are not passed, but named.
  std::optional<size_t> templateParameter;  ///< A Bool that is known at compile time.
};

/// Writes a kernel that has been lowered for the GPU, and leaves it in print form. `names` are those of the file.
/// Returns the type of each parameter that is passed at the launch, by its index. Refuses a kernel whose local arrays
/// no GPU can hold.
std::map<size_t, CType> writeKernel(ir::Function& kernel, const KernelHead& head, Names names, Helpers& helpers,
                                    Writer& out);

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
