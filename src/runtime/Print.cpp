#include "runtime/Print.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <optional>

namespace unweave::runtime {
namespace {

constexpr int64_t kWidestField = 1 << 16;

/// Goes through a pipe, because the system reports a bad address where a load would crash.
std::string stringAt(uint64_t address) {
  if (address == 0) return "(null)";
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "";
  std::string text;
  for (char letter = 0; text.size() < kWidestField; text += letter) {
    const auto* next = reinterpret_cast<const void*>(address + text.size());
    if (write(ends[1], next, 1) != 1 || read(ends[0], &letter, 1) != 1 || letter == '\0') break;
  }
  for (int end : ends) close(end);
  return text;
}

template <class Value>
std::string convert(const std::string& specification, Value value) {
  std::string text(std::max(0, std::snprintf(nullptr, 0, specification.c_str(), value)), '\0');
  std::snprintf(text.data(), text.size() + 1, specification.c_str(), value);
  return text;
}

/// Takes a format apart, and gives snprintf only conversions that it has put together again itself.
class Formatter {
 public:
  Formatter(std::string_view format, std::span<const uint64_t> arguments) : rest_(format), arguments_(arguments) {}

  std::string run() {
    std::string text;
    while (true) {
      text += take(rest_.find('%'));
      if (rest_.empty()) return text;
      std::string_view start = rest_;
      std::optional<std::string> converted = conversion();
      text += converted ? *converted : start.substr(0, start.size() - rest_.size());
    }
  }

 private:
  std::string_view take(size_t count) {
    std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view takeAll(std::string_view characters) { return take(rest_.find_first_not_of(characters)); }

  bool accept(char character) { return rest_.starts_with(character) && !take(1).empty(); }

  std::optional<uint64_t> nextArgument() {
    return used_ < arguments_.size() ? std::optional(arguments_[used_++]) : std::nullopt;
  }

  /// A width or a precision; 0 if there is none.
  int64_t number() {
    if (accept('*')) return static_cast<int32_t>(nextArgument().value_or(0));
    std::string_view digits = takeAll("0123456789");
    int32_t value = digits.empty() ? 0 : INT32_MAX;
    std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return value;
  }

  std::optional<std::string> conversion() {
    accept('%');
    if (accept('%')) return "%";
    std::string start = "%" + std::string(takeAll("-+ #0"));
    int64_t width = number();
    int64_t precision = accept('.') ? number() : -1;
    std::string_view length = takeAll("hlLjzt");
    std::string_view kind = take(1);
    std::optional<uint64_t> bits = nextArgument();
    if (kind.empty() || !bits || std::abs(width) > kWidestField || precision > kWidestField) return std::nullopt;
    if (width != 0) start += std::to_string(width);
    if (precision >= 0) start += "." + std::to_string(precision);
    return convertBits(start, length, kind[0], *bits);
  }

  static std::optional<std::string> convertBits(const std::string& start, std::string_view length, char kind,
                                                uint64_t bits) {
    auto isOneOf = [&](std::string_view kinds) { return kinds.find(kind) != std::string_view::npos; };
    if (isOneOf("diouxX")) {
      if (length.empty() || length == "h" || length == "hh")
        return convert(start + std::string(length) + kind, static_cast<int>(bits));
      return convert(start + "ll" + kind, static_cast<long long>(bits));
    }
    if (isOneOf("fFeEgGaA")) return convert(start + kind, std::bit_cast<double>(bits));
    if (kind == 'c') return convert(start + kind, static_cast<int>(bits));
    if (kind == 'p') return convert(start + kind, reinterpret_cast<void*>(bits));
    if (kind == 's') return convert(start + kind, stringAt(bits).c_str());
    return std::nullopt;
  }

  std::string_view rest_;
  std::span<const uint64_t> arguments_;
  size_t used_ = 0;
};

}  // namespace

std::string formatted(std::string_view format, std::span<const uint64_t> arguments) {
  return Formatter(format, arguments).run();
}

void print(std::string_view format, std::span<const uint64_t> arguments) {
  std::string text = formatted(format, arguments);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace unweave::runtime
