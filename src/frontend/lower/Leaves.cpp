#include "frontend/lower/Leaves.h"

#include <fmt/core.h>

#include <algorithm>

#include "frontend/SourceLimits.h"

namespace unweave::frontend {
namespace {

using Kind = SourceType::Kind;

ir::Type scalarType(const SourceType& type) {
  using enum ir::Type;
  if (type.kind == Kind::Pointer) return Ptr;
  if (type.kind == Kind::Float) return type.floatType();
  return type.size == 1 ? I8 : type.size == 2 ? I16 : type.size == 4 ? I32 : I64;
}

void addLeaves(const SourceType& type, const std::string& name, uint64_t offset, std::vector<Leaf>& leaves) {
  switch (type.kind) {
    case Kind::Struct:
      for (const SourceType& field : type.members)
        addLeaves(field, field.name.empty() ? name : name + "." + field.name, offset + field.offset, leaves);
      return;
    case Kind::Array:
      for (uint64_t i = 0; i < type.count; ++i)
        addLeaves(type.members[0], fmt::format("{}[{}]", name, i), offset + i * type.members[0].size, leaves);
      return;
    case Kind::Opaque:
      for (uint64_t i = 0; i < type.size; ++i)
        leaves.push_back({fmt::format("{}[{}]", name, i), offset + i, ir::Type::I8});
      return;
    case Kind::Pointer: return leaves.push_back({name, offset, ir::Type::Ptr, elementLayout(type.members[0])});
    default: return leaves.push_back({name, offset, scalarType(type)});
  }
}

void addFields(const SourceType& type, uint64_t offset, std::vector<ir::Layout::Field>& fields) {
  if (fields.size() > limit::ScalarsInType)
    ir::refuse({}, "a struct holds too many scalars", "pass its large arrays as buffers of their own");
  if (type.kind == Kind::Struct) {
    for (const SourceType& field : type.members) addFields(field, offset + field.offset, fields);
  } else if (type.kind == Kind::Array) {
    size_t before = fields.size();
    for (uint64_t i = 0; i < type.count && (i == 0 || fields.size() > before); ++i)
      addFields(type.members[0], offset + i * type.members[0].size, fields);
  } else if (type.kind != Kind::Opaque) {
    fields.push_back({offset, scalarType(type)});
  }
}

}  // namespace

std::vector<Leaf> leavesOf(const SourceType& parameter) {
  std::vector<Leaf> leaves;
  addLeaves(parameter, parameter.name, 0, leaves);
  return leaves;
}

ir::Layout elementLayout(const SourceType& type) {
  if (type.kind == Kind::Array) return elementLayout(type.members[0]);
  ir::Layout layout{std::max<uint64_t>(type.size, 1)};
  addFields(type, 0, layout.fields);
  std::ranges::sort(layout.fields, {}, &ir::Layout::Field::offset);
  return layout;
}

}  // namespace unweave::frontend
