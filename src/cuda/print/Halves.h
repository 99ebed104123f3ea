// What printed code needs before it can name __half or __nv_bfloat16.
#pragma once

#include <string>

namespace unweave::cuda {

/// The lines that include CUDA's headers for the halves that `code` names.
std::string includesForHalves(std::string_view code);

/// NVRTC comes without those headers. This defines the little of them that we print.
std::string halvesForJit(std::string_view code);

}  // namespace unweave::cuda
