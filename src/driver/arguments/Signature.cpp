#include "driver/arguments/Signature.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/Errors.h"
#include "driver/arguments/Scalars.h"
#include "driver/arguments/Strided.h"

namespace unweave::driver {
namespace {

using Kind = SourceType::Kind;
using Parameters = std::vector<Parameter>;

Parameter expand(const SourceType& type, const std::string& name, unsigned& nextIndex) {
  Parameter parameter{.name = name, .type = &type, .index = nextIndex};
  if (isAccessor(type)) {
    parameter = expand(type.members[0], name, nextIndex);
    parameter.accessor = &type;
    nextIndex += 2 * type.members[1].count;
  } else if (type.kind == Kind::Struct) {
    for (const SourceType& member : type.members)
      parameter.members.push_back(expand(member, name + "." + member.name, nextIndex));
  } else if (type.kind == Kind::Array) {
    for (size_t i = 0; i < type.count; ++i)
      parameter.members.push_back(expand(type.members[0], fmt::format("{}[{}]", name, i), nextIndex));
  } else {
    nextIndex += type.kind == Kind::Opaque ? type.size : 1;
  }
  if (parameter.isPointer()) {
    parameter.pointee = fieldsOf(parameter.type->members[0]);
    parameter.pointeeScalar = commonType(parameter.pointee);
  }
  return parameter;
}

std::string namesOf(const Parameters& parameters) {
  std::vector<std::string> names;
  std::ranges::transform(parameters, std::back_inserter(names), &Parameter::shortName);
  return listed(names);
}

/// The parameters of an entry or the members of a struct, which take their values by the same rules.
struct Receivers {
  const std::string& owner;
  std::string_view noun;
  const Parameters& all;

  [[noreturn]] void refuse(const std::string& cause) const {
    argumentError(cause, fmt::format("the {}s of '{}' are: {}", noun, owner, namesOf(all)));
  }

  std::vector<const Value*> match(const Sequence& positional, const Record& named, bool isPartial) const {
    // A stream at the end may be left out, as it mostly may in C++.
    static const Value Null = nullptr;
    size_t needed = all.size() - (!all.empty() && all.back().isHandle() && !isPartial);
    if (positional.size() > all.size() || (named.empty() && positional.size() < needed && !isPartial)) {
      std::string missing =
          positional.size() < all.size() ? ", so '" + all[positional.size()].name + "' is missing" : "";
      refuse(fmt::format("'{}' takes {} value{}, but was given {}{}", owner, all.size(), all.size() == 1 ? "" : "s",
                         positional.size(), missing));
    }
    std::vector<const Value*> values(all.size());
    for (size_t i = 0; i < positional.size(); ++i) values[i] = &positional[i];
    for (const auto& [name, value] : named) {
      auto found = std::ranges::find(all, name, &Parameter::shortName);
      if (found == all.end()) refuse(fmt::format("'{}' has no {} '{}'", owner, noun, name));
      if (std::exchange(values[found - all.begin()], &value)) refuse(fmt::format("'{}' was given twice", found->name));
    }
    if (needed < all.size() && !values.back()) values.back() = &Null;
    for (size_t i = 0; i < all.size() && !isPartial; ++i)
      if (!values[i]) refuse(fmt::format("'{}' is missing", all[i].name));
    return values;
  }
};

/// Gives the scalars of an array to the leaves of a struct, in order.
void spread(const Destructuring& destructuring, const Parameter& aggregate, const Array& array) {
  std::vector<const Parameter*> leaves = aggregate.leaves();
  size_t count = array.count() * fieldsOf(array).size();
  if (count != leaves.size())
    argumentError(
        fmt::format("{} has {} scalars, but was given an array of {}", aggregate.label(), leaves.size(), count));
  Sequence scalars = scalarsIn(array, aggregate.label());
  for (size_t i = 0; i < count; ++i) destructuring.onLeaf(*leaves[i], scalars[i]);
}

}  // namespace

bool Parameter::isUntyped() const {
  const SourceType& target = type->members[0];
  if (target.size != 1 || target.kind == Kind::Opaque) return target.kind == Kind::Opaque;
  std::string_view spelling = target.spelling;
  return spelling.ends_with("std::byte") || (spelling.ends_with("char") && !spelling.ends_with("signed char"));
}

bool Parameter::isHandle() const {
  return isPointer() && (type->members[0].spelling == "CUstream_st" || type->members[0].spelling == "CUevent_st");
}

std::vector<const Parameter*> Parameter::leaves() const {
  if (isLeaf()) return {this};
  std::vector<const Parameter*> all;
  for (const Parameter& member : members) std::ranges::copy(member.leaves(), std::back_inserter(all));
  return all;
}

std::string Parameter::label() const { return fmt::format("'{}' ({})", name, declaredType().spelling); }

Signature::Signature(const frontend::Entry& entry) : entryName_(entry.function->name) {
  unsigned nextIndex = entry.isKernel ? ir::launch_operand::Count : 0;
  for (const SourceType& type : entry.parameters)
    parameters_.push_back(
        expand(type, type.name.empty() ? fmt::format("arg{}", parameters_.size()) : type.name, nextIndex));
  for (const Parameter& parameter : parameters_) std::ranges::copy(parameter.leaves(), std::back_inserter(leaves_));
  firstGlobal_ = nextIndex;
  if (firstGlobal_ + entry.globals.size() != entry.function->numParameters())
    ir::internalError(fmt::format("the parameters of '{}' do not match their types", entryName_));
}

const Parameter& Signature::find(const std::string& name) const {
  auto leadsTo = [&](const Parameter& parameter) {
    size_t length = parameter.name.size();
    return name.starts_with(parameter.name) && (name.size() == length || name[length] == '.' || name[length] == '[');
  };
  const Parameter* owner = nullptr;
  while (true) {
    const Parameters& candidates = owner ? owner->members : parameters_;
    auto found = std::ranges::find_if(candidates, leadsTo);
    if (found == candidates.end()) {
      Receivers receivers{owner ? owner->name : entryName_, owner ? "member" : "parameter", candidates};
      receivers.refuse(fmt::format("'{}' has no parameter '{}'", entryName_, name));
    }
    if (found->name == name) return *found;
    owner = &*found;
  }
}

std::vector<const Value*> Signature::match(const Arguments& arguments) const {
  return Receivers{entryName_, "parameter", parameters_}.match(arguments.positional, arguments.named, false);
}

void Destructuring::operator()(const Parameter& parameter, const Value& value) const {
  if (isPartial && std::holds_alternative<std::nullptr_t>(value)) return;
  if (parameter.isLeaf()) return onLeaf(parameter, value);

  Receivers members{parameter.name, "member", parameter.members};
  std::vector<const Value*> values;
  if (const auto* record = std::get_if<Record>(&value); record && parameter.type->kind == Kind::Struct) {
    values = members.match({}, *record, isPartial);
  } else if (const auto* sequence = std::get_if<Sequence>(&value)) {
    if (onSequence) onSequence(parameter);
    values = members.match(*sequence, {}, false);
  } else if (const auto* array = std::get_if<Array>(&value)) {
    if (onSequence && array->fields.empty()) onSequence(parameter);
    spread(*this, parameter, *array);
  } else {
    members.refuse(
        fmt::format("{} takes a tuple or a dict of its members, but was given {}", parameter.label(), describe(value)));
  }
  for (size_t i = 0; i < values.size(); ++i)
    if (values[i]) (*this)(parameter.members[i], *values[i]);
}

}  // namespace unweave::driver
