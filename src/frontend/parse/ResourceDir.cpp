#include "frontend/parse/ResourceDir.h"

#include <dlfcn.h>

#include <filesystem>

namespace unweave::frontend {
namespace {

std::string find() {
  Dl_info code = {};
  std::error_code isMissing;
  if (dladdr(reinterpret_cast<void*>(&find), &code) != 0) {
    auto installed = canonical(std::filesystem::path(code.dli_fname).replace_filename("unweave-clang"), isMissing);
    if (!isMissing) return installed;
  }
  return UNWEAVE_LLVM_PREFIX "/lib/clang/22";
}

}  // namespace

const std::string& resourceDir() {
  static const std::string dir = find();
  return dir;
}

}  // namespace unweave::frontend
