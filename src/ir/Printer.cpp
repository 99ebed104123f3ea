#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "ir/Spelling.h"
#include "ir/Text.h"

namespace unweave::ir {
namespace {

std::string quoted(std::string_view text) {
  std::string out = "\"";
  for (char c : text) {
    bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    out += plain ? std::string(1, c) : fmt::format("\\{:02x}", static_cast<unsigned char>(c));
  }
  return out + '"';
}

std::string floatText(const Value& value) {
  double number = value.asFloat();
  if (std::isnan(number)) return fmt::format("0x{:x}", value.bits());
  std::string text =
      value.type() == Type::F32 ? fmt::format("{}", static_cast<float>(number)) : fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string literalText(const Value& value) {
  if (value.isUndefined()) return fmt::format("undef:{}", nameOf(value.type()));
  if (value.type() == Type::Bool) return value.bits() ? "true" : "false";
  return fmt::format("{}:{}", isFloat(value.type()) ? floatText(value) : std::to_string(value.asInteger()),
                     nameOf(value.type()));
}

template <class Items, class Spell>
std::string joined(const Items& items, Spell&& spell) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + std::string(spell(item));
  return text;
}

std::string bufferText(const BufferInfo& buffer) {
  const Layout& layout = buffer.layout;
  std::string text;
  if (layout.fields.size() == 1 && layout == Layout::of(layout.fields[0].type)) {
    text = fmt::format("<{}>", nameOf(layout.fields[0].type));
  } else if (layout != Layout{}) {
    auto spell = [](const Layout::Field& field) { return fmt::format("{}@{}", nameOf(field.type), field.offset); };
    text = fmt::format("<{}: {}>", layout.size, joined(layout.fields, spell));
  }
  if (buffer.noAlias) text += " noalias";
  for (unsigned target : buffer.pointsInto) text += fmt::format(" into={}", target);
  return text;
}

class Printer {
 public:
  explicit Printer(bool withLocations) : withLocations_(withLocations) {}

  std::string print(const Function& function) {
    auto parameter = [&](const Value* value) {
      std::string text =
          fmt::format("{}: {}{}", spell(value), nameOf(value->type()), bufferText(function.buffer(value->index())));
      Role role = function.role(value->index());
      for (auto [name, kind] : kRoleNames)
        if (role.kind == kind) text += fmt::format(" {}", name);
      if (role.kind == Role::Residual) return fmt::format("{}={}", text, role.of);
      return role.isOfPrimal() ? text + '=' + spell(function.parameter(role.of)) : text;
    };
    bool plainName = !function.name.empty() && std::ranges::all_of(function.name, isNameCharacter);
    out_ =
        fmt::format("{} @{}({})", function.kind == Function::Kind::Kernel ? "kernel" : "func",
                    plainName ? function.name : quoted(function.name), joined(function.body().arguments(), parameter));
    if (auto shape = function.blockShape) out_ += fmt::format(" block={}x{}x{}", (*shape)[0], (*shape)[1], (*shape)[2]);
    printRegion(function.body(), 0);
    return out_ + '\n';
  }

 private:
  std::string spell(const Value* value) {
    if (value->isLiteral()) return literalText(*value);
    auto [entry, isNew] = names_.try_emplace(value);
    if (isNew) entry->second = '%' + freshName(value->name);
    return entry->second;
  }

  std::string spell(const Values& values) {
    return joined(values, [&](const Value* value) { return spell(value); });
  }

  std::string freshName(std::string stem) {
    std::ranges::replace_if(stem, [](char c) { return !isNameCharacter(c); }, '_');
    unsigned& suffix = suffixes_[stem];
    std::string name = stem;
    while (name.empty() || !taken_.insert(name).second)
      name = stem.empty() ? std::to_string(suffix++) : fmt::format("{}.{}", stem, ++suffix);
    return name;
  }

  void printRegion(const Region& region, unsigned depth) {
    out_ += " {\n";
    for (const Op& op : region)
      if (!op.is(Opcode::Yield) || !op.operands().empty()) printOp(op, depth + 1);
    out_ += std::string(2 * depth, ' ') + '}';
  }

  void printAttributes(const Attributes& attributes) {
    for (auto [name, member] : kNumberNames)
      if (attributes.*member != 0) out_ += fmt::format(" {}={}", name, attributes.*member);
    for (auto [name, bit] : kFlagNames)
      if (attributes.flags & bit) out_ += fmt::format(" {}", name);
    if (!attributes.text.empty()) out_ += ' ' + quoted(attributes.text);
  }

  void printOp(const Op& op, unsigned depth) {
    out_.append(2 * depth, ' ');
    if (op.numResults() != 0) out_ += spell(op.results()) + " = ";
    out_ += op.info().mnemonic;
    if (!op.operands().empty()) out_ += ' ' + spell(op.operands());
    printAttributes(op.attributes);
    if (op.numResults() != 0) out_ += " : " + joined(op.results(), [](const Value* v) { return nameOf(v->type()); });
    if (withLocations_ && op.location) out_ += fmt::format(" @{}:{}", op.location.line, op.location.column);
    for (const auto& region : op.regions()) {
      if (region.get() != &op.region(0)) {
        if (region->isEmpty() && op.numResults() == 0) continue;
        out_ += " else";
      }
      if (region->numArguments() != 0) out_ += " (" + spell(region->arguments()) + ')';
      printRegion(*region, depth);
    }
    out_ += '\n';
  }

  bool withLocations_;
  std::string out_;
  std::unordered_map<const Value*, std::string> names_;
  std::unordered_map<std::string, unsigned> suffixes_;
  std::unordered_set<std::string> taken_;
};

}  // namespace

std::string print(const Function& function, bool withLocations) { return Printer(withLocations).print(function); }

}  // namespace unweave::ir
