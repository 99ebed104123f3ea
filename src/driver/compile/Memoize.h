// Keeps the results of the pipeline's steps in the disk cache.
#pragma once

#include <cstdlib>

#include "ir/Archive.h"
#include "ir/Pass.h"
#include "runtime/DiskCache.h"

namespace unweave::driver {

/// Empty if it is not set.
inline std::string environmentVariable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

/// What `step` gives for these inputs, on which alone it must depend. The result is unpacked even when it is new, so
/// that what follows cannot tell.
template <class Step, class... Inputs>
auto memoize(std::string_view name, Step step, const Inputs&... inputs) {
  if (ir::pass::isDumping()) return step(inputs...);
  std::string key = ir::pack(name, environmentVariable("UNWEAVE_CHECKPOINTS"), inputs...);
  return ir::unpack<decltype(step(inputs...))>(runtime::cached(key, [&] { return ir::pack(step(inputs...)); }));
}

}  // namespace unweave::driver
