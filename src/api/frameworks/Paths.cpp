#include "api/frameworks/Paths.h"

#include <algorithm>

namespace unweave::frameworks {
namespace {

using driver::Parameter;
using Step = detail::Path::value_type;

const Parameter* memberAt(const std::vector<Parameter>& members, const Step& step) {
  if (const auto* position = std::get_if<size_t>(&step))
    return *position < members.size() ? &members[*position] : nullptr;
  auto found = std::ranges::find(members, std::get<std::string>(step), &Parameter::shortName);
  return found == members.end() ? nullptr : &*found;
}

Value& itemAt(Sequence& sequence, size_t position) {
  if (sequence.size() <= position) sequence.resize(position + 1);
  return sequence[position];
}

Value& itemAt(Record& record, const std::string& name) {
  auto found = std::ranges::find(record, name, &NamedValue::name);
  return (found == record.end() ? record.emplace_back(NamedValue{name}) : *found).value;
}

template <class Aggregate>
Aggregate& as(Value& value) {
  if (!std::holds_alternative<Aggregate>(value)) value = Aggregate();
  return std::get<Aggregate>(value);
}

}  // namespace

const Parameter* parameterAt(const driver::Signature& signature, const detail::Path& path) {
  const Parameter* found = memberAt(signature.parameters(), path.front());
  for (size_t i = 1; found && i < path.size(); ++i) found = memberAt(found->members, path[i]);
  return found;
}

void place(Arguments& arguments, const detail::Path& path, Value value) {
  Value* at = nullptr;
  for (const Step& step : path) {
    if (const auto* position = std::get_if<size_t>(&step)) {
      at = &itemAt(at ? as<Sequence>(*at) : arguments.positional, *position);
    } else {
      at = &itemAt(at ? as<Record>(*at) : arguments.named, std::get<std::string>(step));
    }
  }
  if (at) *at = std::move(value);
}

}  // namespace unweave::frameworks
