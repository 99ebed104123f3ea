// Runs kernels on a GPU. The driver and NVRTC are loaded when they are first needed; if either is missing or fails, the
// result is a launch error.
#pragma once

#include "ir/IR.h"
#include "runtime/Device.h"
#include "runtime/Launch.h"

namespace unweave::cuda {

void requireDriver();

/// A stream of the GPU with this ordinal; 0 is its default stream.
runtime::DevicePtr streamOn(int ordinal, uintptr_t stream);

/// A stream that follows the work which any thread has put on `stream`. One handle names another stream in each thread.
uintptr_t streamOfAnyThread(uintptr_t stream);

/// Never releases code or memory that a captured graph uses, since there is no telling when that is last replayed.
void keepForGraphs(std::shared_ptr<const void> resource);

/// The kernel must be specialised on its block shape, and have no tapes. It is compiled at its first launch on each
/// GPU. A launch goes to the stream that is the record's device, and waits only if the kernel can fail. In
/// deterministic mode it is refused if the order of its atomics can matter.
std::unique_ptr<runtime::Executable> compile(std::unique_ptr<ir::Function> kernel);

/// The first GPU, with the versions of the driver and of NVRTC. It compiles and loads a kernel.
std::string describeTarget();

}  // namespace unweave::cuda
