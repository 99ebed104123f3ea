// Values as bytes and back, exactly, for one build of the compiler.
//
// A struct is taken apart by structured binding, so a field that is added to one is archived without another word,
// or else does not compile.
#pragma once

#include <cstring>
#include <ranges>

#include "ir/IR.h"

namespace unweave::ir {
namespace archive {

struct Anything {
  template <class T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

template <class T, class... Fields>
constexpr size_t countFields() {
  if constexpr (requires { T{Fields()..., Anything()}; }) {
    return countFields<T, Fields..., Anything>();
  } else {
    return sizeof...(Fields);
  }
}

template <class T, class Visit>
void visitFields(T& object, Visit& visit) {
  constexpr size_t Count = countFields<std::remove_const_t<T>>();
#define UNWEAVE_FIELDS(count, ...)  \
  if constexpr (Count == (count)) { \
    auto& [__VA_ARGS__] = object;   \
    visit(__VA_ARGS__);             \
  }
  UNWEAVE_FIELDS(1, a)
  UNWEAVE_FIELDS(2, a, b)
  UNWEAVE_FIELDS(3, a, b, c)
  UNWEAVE_FIELDS(4, a, b, c, d)
  UNWEAVE_FIELDS(5, a, b, c, d, e)
  UNWEAVE_FIELDS(6, a, b, c, d, e, f)
  UNWEAVE_FIELDS(7, a, b, c, d, e, f, g)
  UNWEAVE_FIELDS(8, a, b, c, d, e, f, g, h)
  UNWEAVE_FIELDS(9, a, b, c, d, e, f, g, h, i)
  UNWEAVE_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  UNWEAVE_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  UNWEAVE_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  UNWEAVE_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
#undef UNWEAVE_FIELDS
  static_assert(Count >= 1 && Count <= 13, "add a line above for a struct with this many fields");
}

template <class T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;
template <class T>
concept Tuple = requires { std::tuple_size<T>::value; };
template <class T>
concept Optional = requires(T value) { value.has_value(); };

class Writer {
 public:
  template <class... Ts>
  void operator()(const Ts&... values) {
    (write(values), ...);
  }

  std::string bytes;

 private:
  void writeNumber(uint64_t number);
  void write(std::string_view text);
  void write(const std::string& text) { write(std::string_view(text)); }
  void write(const Location& location);
  void write(const Function& function);
  void write(const std::unique_ptr<Function>& function);

  template <class T>
    requires T::IsLeftOutOfArchives
  void write(const std::shared_ptr<T>& /*leftOut*/) {}

  template <class T>
  void write(const T& value) {
    if constexpr (Number<T>) {
      writeNumber(static_cast<uint64_t>(value));
    } else if constexpr (Optional<T>) {
      write(value.has_value());
      if (value) write(*value);
    } else if constexpr (Tuple<T>) {
      std::apply(*this, value);
    } else if constexpr (std::ranges::range<T>) {
      write(std::ranges::size(value));
      for (const auto& item : value) write(item);
    } else {
      visitFields(value, *this);
    }
  }

  std::vector<std::string_view> files_;
};

/// It trusts that the bytes were written for the same types.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  template <class... Ts>
  void operator()(Ts&... values) {
    (read(values), ...);
  }

  template <class T>
  T next() {
    T value{};
    read(value);
    return value;
  }

 private:
  uint64_t readNumber();
  void read(std::string& text);
  void read(Location& location);
  void read(std::unique_ptr<Function>& function);

  template <class Key, class Mapped>
  void read(std::map<Key, Mapped>& map) {
    for (auto count = next<size_t>(); count > 0; --count) map.insert(next<std::pair<Key, Mapped>>());
  }

  template <class T>
  void read(T& value) {
    if constexpr (Number<T>) {
      value = static_cast<T>(readNumber());
    } else if constexpr (Optional<T>) {
      value = next<bool>() ? T(next<typename T::value_type>()) : T();
    } else if constexpr (Tuple<T>) {
      std::apply(*this, value);
    } else if constexpr (std::ranges::range<T>) {
      value.clear();
      for (auto count = next<size_t>(); count > 0; --count) value.insert(value.end(), next<typename T::value_type>());
    } else {
      visitFields(value, *this);
    }
  }

  std::string_view bytes_;
  std::vector<std::string_view> files_;
};

}  // namespace archive

/// Takes integers, enums, strings, functions, and containers, optionals and structs of them.
template <class... Ts>
std::string pack(const Ts&... values) {
  archive::Writer writer;
  writer(values...);
  return std::move(writer.bytes);
}

template <class T>
T unpack(std::string_view bytes) {
  return archive::Reader(bytes).next<T>();
}

}  // namespace unweave::ir
