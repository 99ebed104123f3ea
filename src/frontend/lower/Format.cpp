#include "frontend/lower/Format.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace unweave::frontend {
namespace {

constexpr int64_t MaxWidth = 4096;

/// %[flags][width][.precision][length]letter
struct Conversion {
  std::string flags, length;
  std::optional<int64_t> width, precision;
  char letter = 0;

  std::string spelling() const {
    return fmt::format("%{}{}{}{}{}", flags, width ? std::to_string(*width) : "",
                       precision ? "." + std::to_string(*precision) : "", length, letter);
  }
};

class Resolver {
 public:
  Resolver(std::string_view format, const std::vector<PrintArgument>& arguments, ir::Location location)
      : rest_(format), arguments_(arguments), location_(location) {}

  Format resolve() {
    while (!rest_.empty()) {
      result_.text += take(rest_.find('%'));
      if (rest_.starts_with("%%"))
        result_.text += take(2);
      else if (!rest_.empty())
        add(readConversion());
    }
    return std::move(result_);
  }

 private:
  std::string_view take(size_t count) {
    std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view takeAnyOf(std::string_view characters) { return take(rest_.find_first_not_of(characters)); }

  [[noreturn]] void refuse(const std::string& cause, std::string remedy = "make the format match the arguments") const {
    ir::refuse(location_, "printf: " + cause, std::move(remedy));
  }

  const PrintArgument& nextArgument() {
    if (next_ == arguments_.size()) refuse("the format has more conversions than there are arguments");
    return arguments_[next_++];
  }

  std::optional<int64_t> readNumber() {
    std::optional<int64_t> number;
    if (rest_.starts_with('*')) {
      take(1);
      number = nextArgument().number;
      if (!number) refuse("a width or a precision must be a constant", "write it in the format");
    } else if (std::string_view digits = takeAnyOf("0123456789"); !digits.empty()) {
      std::from_chars(digits.data(), digits.data() + digits.size(), number.emplace(MaxWidth + 1));
    }
    if (number && std::abs(*number) > MaxWidth)
      refuse(fmt::format("a width or a precision is above {}", MaxWidth), "use a smaller one");
    return number;
  }

  Conversion readConversion() {
    take(1);
    Conversion conversion{.flags = std::string(takeAnyOf("-+ #0"))};
    conversion.width = readNumber();
    if (conversion.width && *conversion.width < 0) {
      conversion.flags += '-';
      conversion.width = -*conversion.width;
    }
    if (rest_.starts_with('.')) {
      take(1);
      if (int64_t precision = readNumber().value_or(0); precision >= 0) conversion.precision = precision;
    }
    conversion.length = takeAnyOf("hlzjt");
    if (rest_.empty()) refuse("the format ends inside a conversion", "write %% for a percent sign");
    conversion.letter = take(1).front();
    return conversion;
  }

  void add(Conversion conversion) {
    auto isOneOf = [&](std::string_view letters) { return letters.find(conversion.letter) != std::string_view::npos; };
    if (!isOneOf("diouxXcfFeEgGaAps"))
      refuse(fmt::format("'{}' is not supported", conversion.spelling()), "use one of CUDA's conversions");
    const PrintArgument& argument = nextArgument();
    if (isOneOf("s")) return addString(conversion, argument);
    bool matches = isOneOf("p")         ? argument.type == ir::Type::Ptr
                   : isOneOf("diouxXc") ? ir::isInteger(argument.type)
                                        : ir::isFloat(argument.type);
    if (!matches) refuse(fmt::format("argument {} has the wrong type for '{}'", next_ + 1, conversion.spelling()));
    // Sources often print a size_t with %d, so the argument decides the length.
    if (!conversion.length.starts_with('h'))
      conversion.length = argument.type == ir::Type::I64 && !isOneOf("c") ? "ll" : "";
    result_.text += conversion.spelling();
    result_.arguments.push_back(next_ - 1);
  }

  void addString(const Conversion& conversion, const PrintArgument& argument) {
    if (!argument.text)
      refuse("%s is supported only for a string literal", "call printf once for each string that it may be");
    std::string text = argument.text->substr(0, conversion.precision.value_or(std::string::npos));
    size_t padding = std::max<int64_t>(conversion.width.value_or(0) - std::ssize(text), 0);
    text.insert(conversion.flags.find('-') == std::string::npos ? 0 : text.size(), padding, ' ');
    for (char character : text) result_.text.append(character == '%' ? 2 : 1, character);
  }

  std::string_view rest_;
  const std::vector<PrintArgument>& arguments_;
  ir::Location location_;
  size_t next_ = 0;
  Format result_;
};

}  // namespace

Format resolveFormat(std::string_view format, const std::vector<PrintArgument>& arguments, ir::Location location) {
  return Resolver(format, arguments, location).resolve();
}

}  // namespace unweave::frontend
