#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/Diagnostic.h"
#include "ir/Type.h"

namespace unweave::frontend {

struct PrintArgument {
  ir::Type type;
  std::optional<std::string> text;  ///< If it is a string literal.
  std::optional<int64_t> number;    ///< If it is a constant integer.
};

struct Format {
  std::string text;
  std::vector<size_t> arguments;  ///< The positions of those that its conversions take.
};

/// Makes a format of printf one that `print` takes, by writing into it the strings of %s and the numbers of `*`.
/// Refuses one that does not match its arguments.
Format resolveFormat(std::string_view format, const std::vector<PrintArgument>& arguments, ir::Location location);

}  // namespace unweave::frontend
