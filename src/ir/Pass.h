// Every pass that changes IR goes through here, under a name that has its tests in tests/ir.
#pragma once

#include <string_view>
#include <type_traits>

#include "ir/IR.h"

namespace unweave::ir::pass {

/// Whether UNWEAVE_DUMP is set. Passes must then run, even if their results are in the disk cache.
bool isDumping();

/// Prints a function to stderr, if dumping, and verifies it. Call it on the result of a pass that makes a new function.
void inspect(std::string_view name, const Function& function);

/// Runs a pass that changes a function in place, and inspects that. Returns what the pass does.
template <class Pass, class... Options>
auto run(std::string_view name, Pass&& pass, Function& function, const Options&... options) {
  if constexpr (std::is_void_v<decltype(pass(function, options...))>) {
    pass(function, options...);
    inspect(name, function);
  } else {
    auto result = pass(function, options...);
    inspect(name, function);
    return result;
  }
}

}  // namespace unweave::ir::pass
