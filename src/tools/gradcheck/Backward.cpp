#include "tools/gradcheck/Backward.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/Errors.h"
#include "driver/arguments/Strided.h"

namespace unweave::tools::gradcheck {

using namespace driver;

namespace {

using Kind = SourceType::Kind;

Names parametersOf(const Audit& audit) {
  const auto* entry = std::get_if<Entry>(&audit.backward);
  if (!entry) return std::get<BackwardFunction>(audit.backward).parameters;
  Names names;
  std::ranges::transform(entry->parameters(), std::back_inserter(names), &Entry::Parameter::name);
  return names;
}

/// In which the backward pass may write what it likes.
Value copyOf(Value value) {
  if (auto* array = std::get_if<Array>(&value); array && array->device.empty() && array->isContiguous)
    return Scratch::copyOf(*runtime::host(), {bytesOf(*array), array->bytes()}).asArray(*array);
  if (auto* sequence = std::get_if<Sequence>(&value)) std::ranges::transform(*sequence, sequence->begin(), copyOf);
  if (auto* record = std::get_if<Record>(&value))
    for (NamedValue& member : *record) member.value = copyOf(member.value);
  return value;
}

Value bytesOfOpaque(const Call& call, const Parameter& leaf) {
  Scratch bytes = Scratch::like(call.device(), {.bytes = leaf.type->size});
  for (size_t i = 0; i < leaf.type->size; ++i)
    bytes.buffer.data[i] = static_cast<std::byte>(call.arguments()[leaf.index + i].bits);
  return bytes.asArray({.type = {DataType::Kind::Unsigned, 1}, .shape = {leaf.type->size}});
}

Value scalarOf(const Call& call, const Parameter& leaf) {
  ir::Bits bits = call.arguments()[leaf.index].bits;
  ir::Type type = call.entry().lowered().parameter(leaf.index)->type();
  switch (leaf.type->kind) {
    case Kind::Bool: return bits != 0;
    case Kind::Signed: return ir::asSigned(bits, type);
    case Kind::Unsigned: return bits;
    case Kind::Float: return ir::asDouble(bits, type);
    default: return nullptr;
  }
}

/// A copy of what a call holds for a parameter.
Value valueOf(const Call& call, const Parameter& parameter) {
  if (parameter.type->kind == Kind::Opaque) return bytesOfOpaque(call, parameter);
  if (parameter.isLeaf()) {
    const Array* array = call.array(parameter.index);
    if (!array) return scalarOf(call, parameter);
    return Scratch::copyOf(call.device(), call.arguments()[parameter.index].buffer).asArray(*array);
  }
  Sequence sequence;
  Record record;
  for (const Parameter& member : parameter.members) {
    sequence.push_back(valueOf(call, member));
    record.push_back({member.type->name, sequence.back()});
  }
  bool isInOrder = parameter.type->kind == Kind::Array || call.wasGivenInOrder(parameter);
  return isInOrder ? Value(std::move(sequence)) : Value(std::move(record));
}

/// `argument` is the input's array, if it has one. The gradient of a strided one has its strides, or is row-major.
void takeGradient(const Variable& input, const Array* argument, const Value& value, Numbers& gradient) {
  Receiver receiver = [&] { return fmt::format("the gradient of '{}'", input.leaf->name); };
  const auto* array = std::get_if<Array>(&value);
  bool isStrided = argument && !argument->isContiguous;
  bool isAlike = isStrided && array && array->device.empty() && array->strides == argument->strides;
  if (array && !isAlike) checkAddressable(*array, receiver);
  std::vector<size_t> places = isStrided && !isAlike ? placesOf(*argument) : std::vector<size_t>();
  Numbers numbers = floatsOf(value);
  if (size_t count = places.empty() ? input.count : places.size(); numbers.size() != count)
    argumentError(fmt::format("{} should hold {} floats, but holds {}", receiver(), count, numbers.size()));
  for (size_t i = 0; i < numbers.size(); ++i) input.in(gradient)[places.empty() ? i : places[i]] = numbers[i];
}

}  // namespace

Backward::Backward(const Call& call, const Audit& audit) : call_(call), audit_(audit) {
  Names parameters = parametersOf(audit);
  auto requireParameter = [&](const std::string& name) {
    if (std::ranges::count(parameters, name) != 0) return;
    argumentError(fmt::format("the backward pass has no parameter '{}'", name),
                  "its parameters are: " + listed(parameters));
  };
  for (const auto& [name, meaning] : audit.names) requireParameter(name);
  for (const NamedValue& given : audit.values) requireParameter(given.name);
  for (const std::string& name : parameters) bindings_.push_back(bind(name));
}

Backward::Binding Backward::bind(const std::string& name) const {
  if (std::ranges::count(audit_.values, name, &NamedValue::name) != 0) return {name, Role::Given};
  const std::string& meaning = audit_.names.contains(name) ? audit_.names.at(name) : name;
  const Signature& signature = call_.entry().signature();
  std::vector<const Parameter*> candidates = signature.leaves();
  Names known;
  for (const Parameter& parameter : signature.parameters()) {
    candidates.push_back(&parameter);
    known.push_back(parameter.name);
  }

  constexpr std::tuple<std::string_view, std::string_view, Role> Spellings[] = {
      {"", "", Role::Final},       {"old_", "", Role::Initial},     {"d_", "", Role::Derivative},
      {"d", "", Role::Derivative}, {"grad_", "", Role::Derivative}, {"", "_grad", Role::Derivative}};
  for (auto [prefix, suffix, role] : Spellings) {
    for (const Parameter* source : candidates) {
      bool fits = role != Role::Derivative || (source->isLeaf() && (source->isPointer() || call_.holdsFloats(*source)));
      if (fits && meaning == fmt::format("{}{}{}", prefix, source->name, suffix)) return {name, role, source};
    }
  }
  argumentError(fmt::format("there is nothing called '{}' to pass to the backward pass", meaning),
                fmt::format("give '{}' a value or a name in backward_args (--backward-arg). The names are {}; each "
                            "with d_ in front for its derivative, and with old_ for what it was before the run",
                            name, listed(known)));
}

std::optional<Names> Backward::inputs() const {
  Names onlyRead, inPlace;
  for (const auto& [name, role, leaf] : bindings_) {
    if (role != Role::Derivative || !call_.holdsFloats(*leaf)) continue;
    if (!leaf->isPointer() || !call_.isWritten(leaf->index))
      onlyRead.push_back(leaf->name);
    else if (call_.entry().effects(leaf->index).isRead)
      inPlace.push_back(leaf->name);
  }
  if (!onlyRead.empty()) return onlyRead;
  return std::holds_alternative<Entry>(audit_.backward) && !inPlace.empty() ? std::optional(inPlace) : std::nullopt;
}

bool Backward::takesDerivativeOf(const Variable& variable) const {
  return std::ranges::any_of(bindings_, [&](const Binding& binding) {
    return binding.role == Role::Derivative && call_.bufferOf(binding.source->index) == variable.index;
  });
}

Value Backward::derivativeFor(const FlatFunction& entry, const Parameter& leaf, const Seeds& seeds) const {
  unsigned index = call_.bufferOf(leaf.index);
  const Variable* input = entry.inputs().find(index);
  if (!leaf.isPointer()) {
    Scratch one = Scratch::zeroed(call_.device(), {.bytes = leaf.type->size});
    if (input) writeFloats(one.buffer, input->layout, input->in(seeds.gradient));
    return one.asArray({.type = dataTypeOf(*leaf.type), .shape = {1}});
  }
  if (const Variable* output = entry.outputs().find(index))
    return entry.arrayLike(*output, output->in(seeds.cotangent));
  if (input) return entry.arrayLike(*input, input->in(seeds.gradient));
  if (!call_.array(leaf.index)) return nullptr;
  return Scratch::zeroed(call_.device(), call_.arguments()[index].buffer).asArray(*call_.array(leaf.index));
}

Record Backward::argumentsFor(const FlatFunction& entry, const Numbers& point, const Seeds& seeds) const {
  PrivateCall before = entry.at(point), after = entry.run(point, call_.backend());
  std::map<unsigned, Value> derivatives;  // two names for one buffer share one
  Record arguments;
  for (const auto& [name, role, source] : bindings_) {
    if (role == Role::Given) {
      arguments.push_back({name, copyOf(std::ranges::find(audit_.values, name, &NamedValue::name)->value)});
    } else if (role == Role::Derivative) {
      auto shared = derivatives.try_emplace(call_.bufferOf(source->index), derivativeFor(entry, *source, seeds)).first;
      arguments.push_back({name, shared->second});
    } else {
      arguments.push_back({name, valueOf((role == Role::Final ? after : before).call, *source)});
    }
  }
  return arguments;
}

Record Backward::call(const Record& arguments) const try {
  const auto* entry = std::get_if<Entry>(&audit_.backward);
  if (!entry) return std::get<BackwardFunction>(audit_.backward).call(arguments);
  (*entry)({.named = arguments});
  return {};
} catch (const std::exception&) {
  throw ForeignException{std::current_exception()};
}

Backward::Result Backward::run(const FlatFunction& entry, const Numbers& point, const Seeds& seeds) const {
  Record arguments = argumentsFor(entry, point, seeds);
  std::map<unsigned, Value> gradients;
  for (size_t i = 0; i < bindings_.size(); ++i)
    if (bindings_[i].role == Role::Derivative)
      gradients[call_.bufferOf(bindings_[i].source->index)] = arguments[i].value;

  Result result{Numbers(point.size())};
  auto takeReturned = [&](const Parameter& leaf, const Value& value) {
    result.returned.push_back(call_.bufferOf(leaf.index));
    gradients[result.returned.back()] = value;
  };
  for (const auto& [name, value] : call(arguments))
    Destructuring{.onLeaf = takeReturned, .isPartial = true}(call_.entry().signature().find(name), value);

  for (const Variable& input : entry.inputs().variables()) {
    if (!gradients.contains(input.index)) {
      argumentError(
          fmt::format("the backward pass gives no gradient for '{}'", input.leaf->name),
          fmt::format("give it a parameter d_{}, or have wrt name just those that it gives", input.leaf->name));
    }
    takeGradient(input, call_.array(input.leaf->index), gradients.at(input.index), result.gradient);
  }
  return result;
}

std::vector<Finding> Backward::check(const FlatFunction& entry, const Numbers& point, const Seeds& seeds,
                                     bool showsProgress) const {
  const auto* backward = std::get_if<Entry>(&audit_.backward);
  if (!backward) return {};
  Arguments arguments{.named = argumentsFor(entry, point, seeds)};
  try {
    return backward->check(arguments, {.showsProgress = showsProgress});
  } catch (const std::exception&) {
    throw ForeignException{std::current_exception()};
  }
}

}  // namespace unweave::tools::gradcheck
