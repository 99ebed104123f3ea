#pragma once

#include <string>
#include <vector>

namespace unweave::cuda {

/// Where an NVRTC of this major version may be, best first: the name that the loader knows it by, and then the files
/// that exist in NVIDIA's Python wheels and in toolkits.
std::vector<std::string> nvrtcFiles(int major);

}  // namespace unweave::cuda
