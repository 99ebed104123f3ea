#pragma once

#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace unweave::runtime {

/// The parts of a format that take an argument each, from the % to the letter.
std::vector<std::string_view> conversionsIn(std::string_view format);

/// What printf would write. Each argument is the bits of an int, a long, a double or a pointer, extended with zeros.
/// The front end has written the strings of %s and the numbers of `*` into the format. No input is unsafe: a conversion
/// that is unknown (%s and %n too), is too wide or has no argument is copied as it stands.
std::string formatted(std::string_view format, std::span<const uint64_t> arguments);

/// Writes that in one piece, and flushes it.
void print(std::string_view format, std::span<const uint64_t> arguments, std::FILE* stream = stdout);

}  // namespace unweave::runtime
