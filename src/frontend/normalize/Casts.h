#pragma once

namespace llvm {
class Module;
}

namespace unweave::frontend {

/// Has the casts of device code from floats to integers give what they give on a GPU, where C++ leaves them undefined.
/// Run before LLVM can fold one.
void castAsOnGpu(llvm::Module& module);

}  // namespace unweave::frontend
