#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace unweave {

/// A race or another fault of a program. docs/check.md lists the kinds.
struct Finding {
  std::string kind;  ///< Such as "grid-race".
  std::string file;
  std::vector<unsigned> lines;  ///< One or two, in increasing order.
  std::string message;          ///< The cause, in one sentence.
  std::string diagnostic;       ///< The places with their source lines, the cause and the remedy.

  /// The element that was accessed, if the finding is about one.
  std::optional<std::string> buffer;
  std::optional<int64_t> index;
  /// The coordinates of each thread that the message names, and of its block.
  std::vector<std::array<unsigned, 3>> blocks;
  std::vector<std::array<unsigned, 3>> threads;
  /// For a race between blocks: the lines whose __syncthreads() would end it, if they were grid-wide.
  std::vector<unsigned> gridBarriers;
};

}  // namespace unweave
