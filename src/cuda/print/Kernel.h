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

}  // namespace unweave::cuda
