#include "cuda/run/NvrtcFiles.h"

#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>

namespace unweave::cuda {
namespace {

using Path = std::filesystem::path;

std::vector<Path> foldersIn(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value ? value : "");
  std::vector<Path> folders;
  for (std::string folder; std::getline(list, folder, ':');)
    if (Path(folder).is_absolute()) folders.emplace_back(folder);
  return folders;
}

/// Python's package folders, found without Python by the extension modules that have been loaded from them.
std::vector<Path> packageFolders() {
  std::vector<Path> folders = foldersIn("PYTHONPATH");
  auto addFolderOf = [](dl_phdr_info* library, size_t, void* found) {
    Path folder;
    for (const Path& part : Path(library->dlpi_name)) {
      folder /= part;
      if (part == "site-packages" || part == "dist-packages") static_cast<std::vector<Path>*>(found)->push_back(folder);
    }
    return 0;
  };
  dl_iterate_phdr(addFolderOf, &folders);
  std::set<Path> seen;
  std::erase_if(folders, [&](const Path& folder) { return !seen.insert(folder).second; });
  return folders;
}

std::vector<Path> toolkitFolders(int major) {
  std::vector<Path> folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"})
    std::ranges::copy(foldersIn(variable), std::back_inserter(folders));
  folders.insert(folders.end(), {"/usr/local/cuda", fmt::format("/usr/local/cuda-{}", major), "/opt/cuda"});
  constexpr int kLastMinor = 9;
  for (int minor = kLastMinor; minor >= 0; --minor)
    folders.emplace_back(fmt::format("/usr/local/cuda-{}.{}", major, minor));
  return folders;
}

}  // namespace

std::vector<std::string> nvrtcFiles(int major) {
  std::string name = fmt::format("libnvrtc.so.{}", major);
  std::vector<std::string> files = {name};
  auto lookIn = [&](const Path& folder) {
    if (std::error_code ignored; exists(folder / name, ignored)) files.push_back(folder / name);
  };
  for (const Path& packages : packageFolders()) {
    lookIn(packages / fmt::format("nvidia/cu{}/lib", major));
    lookIn(packages / "nvidia/cuda_nvrtc/lib");
  }
  for (const Path& toolkit : toolkitFolders(major)) {
    lookIn(toolkit / "lib64");
    lookIn(toolkit / "lib");
  }
  return files;
}

}  // namespace unweave::cuda
