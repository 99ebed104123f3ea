#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "ir/Diagnostic.h"

namespace unweave::cuda {

/// A library that is loaded at run time, and never unloaded.
class SharedLibrary {
 public:
  /// If it cannot, `problem` is set to the loader's reason.
  static std::optional<SharedLibrary> open(const std::string& file, std::string& problem);

  /// Throws a launch error if there is no such function.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(addressOf(name));
  }

  /// Where the loader found it.
  std::filesystem::path path() const;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* addressOf(const char* name) const;

  void* handle_;
};

/// The file that an environment variable names, if it is set and not empty.
std::optional<std::string> fileNamedBy(const char* variable);

[[noreturn]] void launchError(const std::string& cause, const std::string& remedy = "", ir::Location location = {});

}  // namespace unweave::cuda
