#pragma once

#include <span>

namespace unweave::frontend {

struct EmbeddedHeader {
  const char* name;  ///< As it is included.
  const char* text;
};

/// The files under headers/, which the build copies into the library.
std::span<const EmbeddedHeader> embeddedHeaders();

}  // namespace unweave::frontend
