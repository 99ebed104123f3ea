// Finds memory for what a forward program keeps.
#pragma once

#include "driver/execute/ShadowBuffers.h"

namespace unweave::driver {

/// By number. One that is not kept is empty.
using Residuals = std::vector<runtime::Buffer>;

/// The same request, for a caller that runs the forward program and can keep what that leaves, outputs included.
autodiff::Request keepingRequest(autodiff::Request request);

/// Whether the forward program may be given its residuals: it then does all that the entry would, errors included.
bool mayKeep(const ReversePrograms& programs, const Specialization& function,
             std::span<const runtime::Argument> primals, Backend backend, const runtime::Device& device);

/// The bytes of each residual that the forward program is to fill, and 0 for the others.
std::vector<size_t> measureResiduals(const ReversePrograms& programs, std::span<const runtime::Argument> primals,
                                     uint64_t budget, const runtime::Device& device);
/// The same for a call whose arrays have no contents. They are all 0 if the sizes depend on those.
std::vector<size_t> predictResiduals(const ReversePrograms& programs, const Call& call, uint64_t budget);

Scratch allocateResidual(const ReversePrograms& programs, size_t number, size_t bytes, const runtime::Device& device);

/// Those that the call would keep, at addresses that no process has: for visiting its launch sites.
Residuals imaginedResiduals(const ReversePrograms& programs, const Call& call);

}  // namespace unweave::driver
