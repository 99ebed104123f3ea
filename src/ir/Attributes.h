#pragma once

#include <cstdint>
#include <string>

namespace unweave::ir {

/// Flags.def says what each means.
namespace flag {
using Set = uint64_t;

enum class Bit : uint8_t {
#define FLAG(name, ...) name,
#include "ir/Flags.def"
};

#define FLAG(name, ...) constexpr Set name = Set{1} << static_cast<unsigned>(Bit::name);
#include "ir/Flags.def"
}  // namespace flag

/// What an operation knows at compile time. Ops.def says which operation uses which.
struct Attributes {
  flag::Set flags = 0;
  int64_t axis = 0;
  int64_t code = 0;
  int64_t scale = 0;
  int64_t bound = 0;
  int64_t stride = 0;
  int64_t align = 0;  ///< Of storage, or what the source promises of an access. 0 means the natural alignment.
  int64_t place = 0;  ///< Of one thread in its group.
  /// How a `reduce_min` or `reduce_max` shares its slope at a tie: see analysis::TieRule.
  int64_t ties = 0, pad = 0, paddedTo = 0;
  std::string text;  ///< Words for people: a format, a cause, or the name of a kernel. No pass depends on them.

  bool operator==(const Attributes&) const = default;
};

}  // namespace unweave::ir
