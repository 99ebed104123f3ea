#include "cuda/launchers/TypeDeclarations.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <regex>

namespace unweave::cuda {

using ir::SourceType;
using ir::Type;
using Kind = SourceType::Kind;

struct Declarations::Placed {
  const std::vector<ir::Global>& globals;
  std::vector<std::optional<CExpression>> pointers;
  std::vector<bool> isStarted;
};

namespace {

std::string unqualified(std::string spelling) {
  for (std::string_view qualifier : {"const ", "volatile "})
    if (spelling.starts_with(qualifier) && spelling.find('*') == std::string::npos) spelling.erase(0, qualifier.size());
  return spelling;
}

bool isOfTheLanguage(const std::string& spelling) {
  static const std::regex kForm(R"(((const|signed|unsigned|bool|char|short|int|long|float|double|void)\b[ *]*)+)");
  return std::regex_match(spelling, kForm);
}

bool isOfCuda(const std::string& spelling) {
  static const std::regex kForm("(u?(char|short|int|long|longlong)|float|double)[1-4]|dim3|__half2|__nv_bfloat162");
  return std::regex_match(spelling, kForm);
}

const SourceType& innermost(const SourceType& type) {
  const SourceType* element = &type;
  while (element->kind == Kind::Array) element = element->members.data();
  return *element;
}

uint64_t roundUp(uint64_t bytes, uint64_t alignment) { return (bytes + alignment - 1) / alignment * alignment; }

/// Whether a compiler that is given just the members lays them out as the source did.
bool hasNaturalLayout(const SourceType& type) {
  uint64_t end = 0;
  for (const SourceType& member : type.members) {
    if (member.offset != roundUp(end, member.align) || member.align > type.align) return false;
    end = member.offset + member.size;
  }
  return type.size == roundUp(std::max<uint64_t>(end, 1), type.align);
}

/// A type whose bytes have no one meaning, as a struct that holds them.
SourceType asBytes(SourceType type) {
  SourceType byte{.kind = Kind::Unsigned, .spelling = "unsigned char", .size = 1};
  type.members = {{.kind = Kind::Array, .size = type.size, .name = "bytes", .members = {byte}, .count = type.size}};
  type.kind = Kind::Struct;
  return type;
}

std::vector<std::string> memberNames(const SourceType& type) {
  Names names;
  std::vector<std::string> members;
  members.reserve(type.members.size());
  for (const SourceType& member : type.members)
    members.push_back(names.claimMember(member.name.empty() ? "member" : member.name));
  return members;
}

}  // namespace

CType Declarations::scalarOf(const SourceType& type) {
  if (type.kind == Kind::Pointer) return CType::pointer(elementOf(type.members[0]), innermost(type.members[0]).isConst);
  if (type.kind == Kind::Float) return {type.floatType()};
  return {type.size == 1   ? Type::I8
          : type.size == 2 ? Type::I16
          : type.size == 4 ? Type::I32
                           : Type::I64,
          type.kind != Kind::Signed};
}

ElementRef Declarations::elementOf(const SourceType& type) {
  switch (type.kind) {
    case Kind::Array: return elementOf(type.members[0]);
    case Kind::Struct: return structOf(type);
    case Kind::Opaque: return type.size == 0 ? Element::nothing() : structOf(asBytes(type));
    default: break;
  }
  ElementRef element = Element::of(scalarOf(type));
  std::string spelling = unqualified(type.spelling);
  // A type such as long is none of those that kernels compute in, so they must take it as one that is.
  if (spelling != element->name && isOfTheLanguage(spelling))
    return std::make_shared<Element>(Element{spelling, type.size});
  return element;
}

ElementRef Declarations::structOf(const SourceType& type) {
  Element element{unqualified(type.spelling), type.size};
  // This defines the members' types, and among them this one if it points to itself.
  addFields(type, "", 0, element.fields);
  if (auto known = structs_.find(element.name); known != structs_.end() && !element.name.empty()) return known->second;
  std::string spelling = element.name;
  if (!isOfCuda(spelling)) {
    element.name = names_.claim(spelling.empty() || spelling.find('(') != std::string::npos ? "Record" : spelling);
    defineStruct(element.name, type, memberNames(type));
  }
  return structs_[spelling] = std::make_shared<Element>(std::move(element));
}

void Declarations::addFields(const SourceType& type, const std::string& path, uint64_t offset,
                             std::vector<Element::Field>& fields) {
  if (type.kind == Kind::Opaque) return addFields(asBytes(type), path, offset, fields);
  if (type.kind == Kind::Array) {
    for (uint64_t i = 0; i < type.count; ++i)
      addFields(type.members[0], fmt::format("{}[{}]", path, i), offset + i * type.members[0].size, fields);
  } else if (type.kind == Kind::Struct) {
    std::vector<std::string> names = memberNames(type);
    for (size_t i = 0; i < names.size(); ++i)
      addFields(type.members[i], path + "." + names[i], offset + type.members[i].offset, fields);
  } else {
    fields.push_back({offset, scalarOf(type), path});
  }
}

void Declarations::defineStruct(const std::string& name, const SourceType& type,
                                const std::vector<std::string>& members) {
  std::vector<std::string> lines;
  bool isPacked = !hasNaturalLayout(type);
  uint64_t end = 0, alignment = 1;
  auto padTo = [&](uint64_t offset) {
    if (isPacked && offset > end)
      lines.push_back("char " + joined(std::vector<std::string>(offset - end, ": 8")) + ";");
  };
  for (size_t i = 0; i < members.size(); ++i) {
    const SourceType &member = type.members[i], &scalar = innermost(member);
    std::string extents;
    for (const SourceType* array = &member; array->kind == Kind::Array; array = array->members.data())
      extents += fmt::format("[{}]", array->count);
    bool isRecord = scalar.kind == Kind::Struct || scalar.kind == Kind::Opaque;
    padTo(member.offset);
    lines.push_back(fmt::format("{} {}{};",
                                isRecord                    ? elementOf(scalar)->name
                                : scalar.kind == Kind::Bool ? "bool"
                                                            : scalarOf(scalar).spelling(),
                                members[i], extents));
    end = member.offset + member.size;
    alignment = isPacked ? 1 : std::max(alignment, member.align);
  }
  padTo(type.size);

  out_.blankLine();
  if (isPacked) out_.line("#pragma pack(push, 1)");
  out_.open(type.align > alignment ? fmt::format("struct __align__({}) {}", type.align, name) : "struct " + name);
  for (const std::string& line : lines) out_.line(line);
  out_.close(";");
  if (isPacked) out_.line("#pragma pack(pop)");
  out_.line(fmt::format("static_assert(sizeof({}) == {}, \"as in the source\");", name, type.size));
}

std::string Declarations::initializer(const SourceType& type, uint64_t offset, const ir::Global& global,
                                      const Placed& placed) {
  std::vector<std::string> items;
  if (type.kind == Kind::Opaque) return initializer(asBytes(type), offset, global, placed);
  if (type.kind == Kind::Struct || type.kind == Kind::Array) {
    for (uint64_t i = 0; i < (type.kind == Kind::Array ? type.count : type.members.size()); ++i) {
      const SourceType& member = type.members[type.kind == Kind::Array ? 0 : i];
      items.push_back(
          initializer(member, offset + (type.kind == Kind::Array ? i * member.size : member.offset), global, placed));
    }
    return "{" + joined(items) + "}";
  }

  CType scalar = scalarOf(type);
  auto relocation = std::ranges::find(global.relocations, offset, &ir::Global::Relocation::offset);
  if (relocation != global.relocations.end()) {
    std::string target = placed.pointers[relocation->target]->text;
    return fmt::format(
        "({})({})", scalar.spelling(),
        relocation->addend == 0 ? target : fmt::format("(const char*){} + {}", target, relocation->addend));
  }
  ir::Bits bits = 0;
  std::memcpy(&bits, &global.initial[offset], type.size);
  // Only this way of making a half is a constant expression.
  if (ir::isHalf(scalar.type)) return fmt::format("{}_raw{{{:#x}}}", scalar.spelling(), bits);
  bool isFinite = !ir::isFloat(scalar.type) || std::isfinite(ir::asDouble(bits, scalar.type));
  return (isFinite ? literal(scalar, bits) : nonFinite(scalar, bits)).text;
}

void Declarations::defineGlobal(size_t index, Placed& placed) {
  if (placed.isStarted[index]) return;
  placed.isStarted[index] = true;
  const ir::Global& global = placed.globals[index];
  for (const auto& relocation : global.relocations) {
    defineGlobal(relocation.target, placed);
    if (!placed.pointers[relocation.target])
      ir::refuse({},
                 fmt::format("cannot emit '{}', whose initial value leads back to its own address", global.type.name),
                 "keep an index instead of the address");
  }

  const SourceType& scalar = innermost(global.type);
  bool isArray = global.type.kind == Kind::Array, isRecord = scalar.kind == Kind::Struct || scalar.kind == Kind::Opaque;
  ElementRef element = isRecord ? elementOf(scalar) : Element::of(scalarOf(scalar));
  bool isConst = global.isReadOnly && (global.type.isConst || global.type.name.empty());
  std::string name = names_.claim(global.type.name.empty() ? "table" : global.type.name), value;
  uint64_t count = global.initial.size() / std::max<uint64_t>(element->size, 1);
  if (isConst || !global.relocations.empty() ||
      std::ranges::any_of(global.initial, [](std::byte b) { return b != std::byte{}; })) {
    SourceType flat{.kind = Kind::Array, .members = {scalar}, .count = count};
    value = " = " + initializer(isArray ? flat : scalar, 0, global, placed);
  }
  CType pointer = CType::pointer(element, isConst);
  std::string type = pointer.spelling();
  type.pop_back();
  out_.blankLine();
  out_.line(fmt::format("{} {}{} {}{}{};", global.isReadOnly && !isConst ? "__constant__" : "__device__",
                        global.type.align > scalar.align ? fmt::format("__align__({}) ", global.type.align) : "", type,
                        name, isArray ? fmt::format("[{}]", count) : "", value));
  placed.pointers[index] = isArray ? CExpression{name, pointer} : prefixed("&", {name}, pointer);
}

std::vector<CExpression> Declarations::defineGlobals(const std::vector<ir::Global>& globals) {
  Placed placed{globals, std::vector<std::optional<CExpression>>(globals.size()), std::vector<bool>(globals.size())};
  std::vector<CExpression> pointers;
  for (size_t i = 0; i < globals.size(); ++i) {
    defineGlobal(i, placed);
    pointers.push_back(*placed.pointers[i]);
  }
  return pointers;
}

}  // namespace unweave::cuda
