#include "cuda/run/SharedLibrary.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <cstdlib>

namespace unweave::cuda {

std::optional<SharedLibrary> SharedLibrary::open(const std::string& file, std::string& problem) {
  if (void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(handle);
  problem = dlerror();
  return std::nullopt;
}

std::filesystem::path SharedLibrary::path() const {
  const link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void* SharedLibrary::addressOf(const char* name) const {
  void* address = dlsym(handle_, name);
  if (!address) launchError(fmt::format("{} is too old: it has no {}", path().string(), name), "use CUDA 12 or later");
  return address;
}

std::optional<std::string> fileNamedBy(const char* variable) {
  const char* file = std::getenv(variable);
  return file && *file ? std::optional<std::string>(file) : std::nullopt;
}

void launchError(const std::string& cause, const std::string& remedy, ir::Location location) {
  if (location) throw ir::Error(ir::ErrorKind::Launch, ir::Diagnostic{location, cause, remedy});
  throw ir::Error(ir::ErrorKind::Launch, remedy.empty() ? cause : cause + "\nhelp: " + remedy);
}

}  // namespace unweave::cuda
