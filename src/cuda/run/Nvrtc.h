// NVRTC is chosen for each GPU, since its code needs a driver of its own major version or a later one, and each major
// version drops old architectures. If none fits, that is a launch error which says why of each one that was found.
#pragma once

#include <string>

#include "cuda/print/Kernel.h"
#include "cuda/run/Gpu.h"

namespace unweave::cuda {

/// An image for the driver: machine code for the GPU, or PTX if every NVRTC is older than the GPU.
std::string compileWithNvrtc(const KernelSource& source, const Gpu& gpu);

/// Compiles and loads an empty kernel, whatever the disk cache holds. Returns NVRTC's version, such as "13.0".
std::string probeNvrtc(const Gpu& gpu);

}  // namespace unweave::cuda
