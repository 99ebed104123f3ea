#include "ir/Pass.h"

#include <fmt/core.h>

#include <cstdlib>

#include "ir/Text.h"
#include "ir/Verifier.h"

namespace unweave::ir::pass {

bool isDumping() { return std::getenv("UNWEAVE_DUMP") != nullptr; }

void inspect(std::string_view name, const Function& function) {
  if (isDumping()) fmt::print(stderr, "; after {}\n{}\n", name, print(function, true));
  try {
    verify(function);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{}\nnote: the last pass was '{}'", error.what(), name));
  }
}

}  // namespace unweave::ir::pass
