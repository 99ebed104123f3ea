#include "driver/arguments/Scalars.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "driver/Errors.h"
#include "driver/arguments/Buffers.h"

namespace unweave::driver {
namespace {

struct Describer {
  std::string operator()(std::nullptr_t) const { return "None"; }
  std::string operator()(bool value) const { return fmt::format("the bool {}", value); }
  std::string operator()(std::integral auto value) const { return fmt::format("the integer {}", value); }
  std::string operator()(HugeInteger value) const { return fmt::format("an integer of about {:.3g}", value.rounded); }
  std::string operator()(double value) const { return fmt::format("the float {}", value); }
  std::string operator()(const Array& array) const { return "an array of " + describeElements(array); }
  std::string operator()(const Sequence& items) const { return fmt::format("a sequence of {} items", items.size()); }
  std::string operator()(const Record&) const { return "a dict"; }
  std::string operator()(const Unusable& value) const { return value.description; }
};

[[noreturn]] void wrongKind(const Parameter& parameter, std::string_view wanted, const Value& value) {
  argumentError(fmt::format("{} takes {}, but was given {}", parameter.label(), wanted, describe(value)));
}

ir::Bits integerBits(const Parameter& parameter, const Value& value) {
  using Wide = __int128;
  bool isBool = parameter.type->kind == SourceType::Kind::Bool;
  bool isSigned = parameter.type->kind == SourceType::Kind::Signed;
  unsigned width = isBool ? 1 : 8 * parameter.type->size;
  Wide least = isSigned ? -(Wide{1} << (width - 1)) : 0, most = least + (Wide{1} << width) - 1;

  Wide number = most + 1;
  if (const auto* given = std::get_if<int64_t>(&value)) {
    number = *given;
  } else if (const auto* large = std::get_if<uint64_t>(&value)) {
    number = *large;
  } else if (const auto* truth = std::get_if<bool>(&value)) {
    number = *truth;
  } else if (!std::holds_alternative<HugeInteger>(value)) {
    wrongKind(parameter, isBool ? "a bool" : "an integer", value);
  }
  if (number < least || number > most) {
    argumentError(fmt::format("{} was given {}, which is out of its range, {} to {}", parameter.label(),
                              describe(value), static_cast<int64_t>(least), static_cast<uint64_t>(most)));
  }
  return static_cast<ir::Bits>(number) & (~ir::Bits{0} >> (64 - width));
}

ir::Bits floatBits(const Parameter& parameter, const Value& value) {
  double number = 0;
  if (const auto* real = std::get_if<double>(&value)) {
    number = *real;
  } else if (const auto* whole = std::get_if<int64_t>(&value)) {
    number = static_cast<double>(*whole);
  } else if (const auto* large = std::get_if<uint64_t>(&value)) {
    number = static_cast<double>(*large);
  } else if (const auto* huge = std::get_if<HugeInteger>(&value)) {
    number = huge->rounded;
  } else {
    wrongKind(parameter, "a number", value);
  }
  ir::Type type = parameter.type->floatType();
  ir::Bits bits = ir::floatBits(number, type);
  bool wasInfinite = std::isinf(number) && std::holds_alternative<double>(value);
  if (std::isinf(ir::asDouble(bits, type)) && !wasInfinite)
    argumentError(fmt::format("{} was given {}, which is out of its range", parameter.label(), describe(value)));
  return bits;
}

Value scalarAt(const std::byte* address, DataType type) {
  using Kind = DataType::Kind;
  ir::Bits bits = 0;
  if (type.size <= sizeof bits) std::memcpy(&bits, address, type.size);
  if (type.kind == Kind::Bool) return bits != 0;
  if (type.kind == Kind::Unsigned) return bits;
  if (type.kind == Kind::Signed) {
    size_t unused = 64 - 8 * type.size;
    return static_cast<int64_t>(bits << unused) >> unused;
  }
  if (std::optional<ir::Type> number = irTypeOf(type); number && ir::isFloat(*number))
    return ir::asDouble(bits, *number);
  return Unusable{"one of an array of " + nameOf(type)};
}

}  // namespace

std::string describe(const Value& value) { return std::visit(Describer{}, static_cast<const Value::variant&>(value)); }

ir::Bits scalarBits(const Parameter& parameter, const Value& value) {
  if (const auto* array = std::get_if<Array>(&value);
      array && array->shape.empty() && array->type.kind != DataType::Kind::Struct)
    return scalarBits(parameter, scalarsIn(*array, parameter.label())[0]);
  return parameter.type->kind == SourceType::Kind::Float ? floatBits(parameter, value) : integerBits(parameter, value);
}

Sequence scalarsIn(const Array& array, const std::string& receiver) {
  checkAddressable(array, [&] { return receiver; });
  Sequence scalars;
  std::vector<Field> fields = fieldsOf(array);
  for (size_t i = 0; i < array.count(); ++i)
    for (const Field& field : fields)
      scalars.push_back(scalarAt(bytesOf(array) + i * array.type.size + field.offset, field.type));
  return scalars;
}

}  // namespace unweave::driver
