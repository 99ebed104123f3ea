#include "check/interpreter/Threads.h"

#include <fmt/core.h>

namespace unweave::check {

std::string describeIndex(uint64_t index, const Shape& shape) {
  return fmt::format("({},{},{})", coordinateOf(index, shape, 0), coordinateOf(index, shape, 1),
                     coordinateOf(index, shape, 2));
}

std::string describeThread(const runtime::LaunchRecord& launch, uint64_t block, Thread thread) {
  return fmt::format("thread {} of block {}", describeIndex(thread, launch.block), describeIndex(block, launch.grid));
}

}  // namespace unweave::check
