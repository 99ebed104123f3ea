#include "runtime/Print.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace unweave::runtime {
namespace {

constexpr uint64_t kWidestField = 1 << 16;
constexpr std::string_view kFlagsAndNumbers = "-+ #0123456789.";

/// Takes a run of text or a conversion from the front.
std::string_view takePiece(std::string_view& format) {
  size_t letter = format.find_first_not_of("hlzjt", format.find_first_not_of(kFlagsAndNumbers, 1));
  std::string_view piece = format.substr(0, format[0] == '%' ? std::min(letter, format.size()) + 1 : format.find('%'));
  format.remove_prefix(piece.size());
  return piece;
}

bool takesArgument(std::string_view piece) { return piece.starts_with('%') && piece != "%%"; }

template <class Value>
std::string printed(const std::string& specification, Value value) {
  std::string text(std::max(0, std::snprintf(nullptr, 0, specification.c_str(), value)), '\0');
  std::snprintf(text.data(), text.size() + 1, specification.c_str(), value);
  return text;
}

/// Gives snprintf only a letter and a length that suit the type which it passes.
std::string converted(const std::string& conversion, uint64_t bits) {
  std::string start = conversion.substr(0, conversion.find_first_not_of(kFlagsAndNumbers, 1));
  for (const char& first : start)
    if (first >= '1' && first <= '9' && std::strtoull(&first, nullptr, 10) > kWidestField) return conversion;
  char letter = conversion.back();
  auto isOneOf = [&](std::string_view letters) { return letters.find(letter) != std::string_view::npos; };
  if (isOneOf("diouxX")) {
    std::string length = conversion.substr(start.size(), conversion.size() - start.size() - 1);
    if (length.empty() || length == "h" || length == "hh") return printed(conversion, static_cast<int>(bits));
    return printed(start + "ll" + letter, static_cast<long long>(bits));
  }
  if (isOneOf("fFeEgGaA")) return printed(start + letter, std::bit_cast<double>(bits));
  if (letter == 'c') return printed(start + letter, static_cast<int>(bits));
  return letter == 'p' ? printed(start + letter, reinterpret_cast<void*>(bits)) : conversion;
}

}  // namespace

std::vector<std::string_view> conversionsIn(std::string_view format) {
  std::vector<std::string_view> conversions;
  while (!format.empty())
    if (std::string_view piece = takePiece(format); takesArgument(piece)) conversions.push_back(piece);
  return conversions;
}

std::string formatted(std::string_view format, std::span<const uint64_t> arguments) {
  std::string text;
  for (auto next = arguments.begin(); !format.empty();) {
    std::string piece(takePiece(format));
    text += takesArgument(piece) && next != arguments.end() ? converted(piece, *next++) : piece == "%%" ? "%" : piece;
  }
  return text;
}

void print(std::string_view format, std::span<const uint64_t> arguments, std::FILE* stream) {
  std::string text = formatted(format, arguments);
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

}  // namespace unweave::runtime
