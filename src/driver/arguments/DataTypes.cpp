#include "driver/arguments/DataTypes.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/Errors.h"

namespace unweave::driver {
namespace {

using Kind = DataType::Kind;

void addFields(const SourceType& type, const std::string& name, size_t offset, std::vector<Field>& fields) {
  if (type.kind == SourceType::Kind::Struct) {
    for (const SourceType& member : type.members)
      addFields(member, name.empty() ? member.name : name + "." + member.name, offset + member.offset, fields);
  } else if (type.kind == SourceType::Kind::Array) {
    const SourceType& element = type.members[0];
    for (size_t i = 0; i < type.count; ++i)
      addFields(element, fmt::format("{}[{}]", name, i), offset + i * element.size, fields);
  } else {
    fields.push_back({name, offset, dataTypeOf(type)});
  }
}

}  // namespace

std::optional<ir::Type> irTypeOf(DataType type) {
  using enum ir::Type;
  if (type.kind == Kind::Complex || type.kind == Kind::Unknown) return std::nullopt;
  switch (type.size) {
    case 1: return I8;
    case 2: return type.kind == Kind::Float ? F16 : type.kind == Kind::BrainFloat ? BF16 : I16;
    case 4: return type.kind == Kind::Float ? F32 : I32;
    case 8: return type.kind == Kind::Float ? F64 : I64;
    default: return std::nullopt;
  }
}

std::string nameOf(DataType type) {
  size_t bits = 8 * type.size;
  switch (type.kind) {
    case Kind::Bool: return "bool";
    case Kind::Signed: return fmt::format("int{}", bits);
    case Kind::Unsigned: return fmt::format("uint{}", bits);
    case Kind::Float: return fmt::format("float{}", bits);
    case Kind::BrainFloat: return fmt::format("bfloat{}", bits);
    case Kind::Complex: return fmt::format("complex{}", bits);
    case Kind::Pointer: return "pointers";
    case Kind::Struct: return fmt::format("structs of {} bytes", type.size);
    default: return fmt::format("{}-byte items of another type or byte order", type.size);
  }
}

std::string describeElements(const Array& array) {
  constexpr size_t MostShown = 12;
  if (array.fields.empty()) return nameOf(array.type);
  std::vector<std::string> parts;
  for (const Field& field : std::span(array.fields).first(std::min(array.fields.size(), MostShown)))
    parts.push_back(fmt::format("{}: {} at {}", field.name, nameOf(field.type), field.offset));
  if (array.fields.size() > MostShown) parts.emplace_back("...");
  return fmt::format("{} {{{}}}", nameOf(array.type), listed(parts));
}

DataType dataTypeOf(const SourceType& type) {
  switch (type.kind) {
    case SourceType::Kind::Bool: return {Kind::Bool, type.size};
    case SourceType::Kind::Signed: return {Kind::Signed, type.size};
    case SourceType::Kind::Unsigned: return {Kind::Unsigned, type.size};
    case SourceType::Kind::Float: return {type.isBrainFloat ? Kind::BrainFloat : Kind::Float, type.size};
    case SourceType::Kind::Pointer: return {Kind::Pointer, type.size};
    case SourceType::Kind::Opaque: return {Kind::Unknown, type.size};
    default: return {Kind::Struct, type.size};
  }
}

std::vector<Field> fieldsOf(const SourceType& type) {
  std::vector<Field> fields;
  addFields(type, "", 0, fields);
  return fields;
}

std::vector<Field> fieldsOf(const Array& array) {
  return array.type.kind == Kind::Struct ? array.fields : std::vector<Field>{{"", 0, array.type}};
}

std::optional<DataType> commonType(const std::vector<Field>& fields) {
  if (fields.empty()) return std::nullopt;
  DataType first = fields[0].type;
  bool isCommon = std::ranges::all_of(fields, [&](const Field& field) { return field.type == first; });
  return isCommon && first.kind != Kind::Unknown ? std::optional(first) : std::nullopt;
}

ir::Layout layoutOf(const Array& array) {
  ir::Layout layout{.size = std::max<size_t>(array.type.size, 1)};
  for (const Field& field : fieldsOf(array))
    if (auto type = irTypeOf(field.type)) layout.fields.push_back({field.offset, *type});
  return layout;
}

Array viewOf(const SourceType& type, void* data) {
  Array view{.data = data};
  const SourceType* element = &type;
  for (; element->kind == SourceType::Kind::Array; element = element->members.data())
    view.shape.push_back(element->count);
  view.type = dataTypeOf(*element);
  if (view.type.kind == Kind::Unknown) {
    view.shape.push_back(element->size);
    view.type = {Kind::Unsigned, 1};
  } else if (view.type.kind == Kind::Struct) {
    std::vector<Field> fields = fieldsOf(*element);
    if (auto scalar = commonType(fields)) {
      view.shape.push_back(element->size / scalar->size);
      view.type = *scalar;
    } else {
      view.fields = std::move(fields);
    }
  }
  return view;
}

}  // namespace unweave::driver
