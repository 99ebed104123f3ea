#pragma once

#include <string>

#include "ir/Diagnostic.h"

namespace unweave::tools {

/// A module's own file, which need not be on disk.
struct SourceText {
  std::string path;
  std::string text;

  /// Renders a diagnostic with the source line under each place. A line of another file is read from disk.
  std::string quote(const ir::Diagnostic& diagnostic) const;
};

}  // namespace unweave::tools
