#include "ir/Type.h"

#include <algorithm>
#include <array>

namespace unweave::ir {
namespace {

constexpr std::array<std::string_view, 11> kNames = {"bool", "i8",  "i16", "i32", "i64", "f16",
                                                     "bf16", "f32", "f64", "ptr", "tape"};

}  // namespace

std::string_view nameOf(Type type) { return kNames[static_cast<size_t>(type)]; }

std::optional<Type> typeNamed(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<Type>(found - kNames.begin());
}

bool Layout::holdsFloats() const {
  return std::ranges::any_of(fields, [](const Field& field) { return isFloat(field.type); });
}

}  // namespace unweave::ir
