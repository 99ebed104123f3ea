#pragma once

#include <mutex>

#include "frontend/Frontend.h"

namespace unweave::driver {

/// A translation unit behind the disk cache: it is parsed only when it is asked something that the cache does not know.
/// Several threads may use it.
class CachedUnit {
 public:
  explicit CachedUnit(frontend::Source source);

  const std::vector<frontend::Declaration>& kernels() const { return outline_.kernels; }
  const std::vector<frontend::SkippedInclude>& skippedIncludes() const { return outline_.skippedIncludes; }
  std::vector<std::string> includedFiles() const;

  frontend::Entry lower(const std::string& name) const;
  frontend::Global variable(const std::string& name) const;

 private:
  struct Outline {
    std::vector<frontend::Declaration> kernels;
    std::vector<frontend::SkippedInclude> skippedIncludes;
  };

  template <class Answer, class Find>
  Answer answer(std::string_view question, std::string_view name, Find find) const;

  frontend::Source source_;
  mutable std::mutex mutex_;
  mutable std::optional<frontend::TranslationUnit> unit_;
  Outline outline_;
};

}  // namespace unweave::driver
