#include "driver/arguments/Selection.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "driver/Errors.h"
#include "driver/arguments/Buffers.h"
#include "driver/arguments/Scalars.h"
#include "driver/arguments/Strided.h"

namespace unweave::driver {
namespace {

std::string namesOf(const Selection& selection) {
  Names names;
  std::ranges::transform(selection, std::back_inserter(names), &Parameter::name);
  return listed(names);
}

bool anyLeaf(const Parameter& parameter, const std::function<bool(const Parameter&)>& test) {
  return std::ranges::any_of(parameter.leaves(), [&](const Parameter* leaf) { return test(*leaf); });
}

Selection parametersWith(const Call& call, const std::function<bool(const Parameter&)>& test) {
  Selection selection;
  for (const Parameter& parameter : call.entry().signature().parameters())
    if (anyLeaf(parameter, test)) selection.push_back(&parameter);
  return selection;
}

[[noreturn]] void refuseAsInput(const Call& call, const Parameter& parameter) {
  Selection possible = parametersWith(call, [&](const Parameter& leaf) { return call.holdsFloats(leaf); });
  argumentError(fmt::format("{} holds no floats, so it has no derivative", parameter.label()),
                "these do: " + namesOf(possible));
}

[[noreturn]] void refuseAsOutput(const Call& call, const Parameter& parameter) {
  argumentError(fmt::format("{} takes no cotangent, because it is not an output: a written buffer that holds floats",
                            parameter.label()),
                "the outputs are: " + namesOf(selectOutputs(call)));
}

bool isZero(const Value& value) {
  const auto* whole = std::get_if<int64_t>(&value);
  const auto* natural = std::get_if<uint64_t>(&value);
  const auto* truth = std::get_if<bool>(&value);
  const auto* real = std::get_if<double>(&value);
  return (whole && *whole == 0) || (natural && *natural == 0) || (truth && !*truth) || (real && *real == 0);
}

bool haveSameContents(const runtime::Argument& a, const runtime::Argument& b, const runtime::Device& device) {
  auto contents = [&](const runtime::Buffer& buffer) {
    std::vector<std::byte> bytes(buffer.bytes);
    device.read(bytes.data(), buffer.data, bytes.size());
    return bytes;
  };
  return a.bits == b.bits || (a.buffer.data && contents(a.buffer) == contents(b.buffer));
}

/// What holds no floats is null in a sequence, and left out of a record.
Value valueOf(const Call& call, const Parameter& parameter, const Shadows& shadows, const runtime::Device& device) {
  if (parameter.isLeaf()) {
    if (!call.holdsFloats(parameter)) return nullptr;
    const Shadow& shadow = shadows.at(call.bufferOf(parameter.index));
    if (!parameter.isPointer()) return device.read<double>(shadow.argument.buffer.data);
    Array array = *call.array(parameter.index);
    array.data = shadow.argument.buffer.data;
    array.owner = shadow.owner;
    array.isReadOnly = false;
    array.stream = device.stream();
    return array;
  }
  Sequence sequence;
  Record record;
  bool isInOrder = parameter.type->kind == SourceType::Kind::Array || call.wasGivenInOrder(parameter);
  for (const Parameter& member : parameter.members) {
    if (isInOrder) {
      sequence.push_back(valueOf(call, member, shadows, device));
    } else if (!indicesOf(call, {&member}).empty()) {
      record.push_back({member.declaredType().name, valueOf(call, member, shadows, device)});
    }
  }
  return isInOrder ? Value(std::move(sequence)) : Value(std::move(record));
}

}  // namespace

Selection selectOutputs(const Call& call) {
  Selection outputs;
  for (const Parameter* leaf : call.entry().signature().leaves())
    if (leaf->isPointer() && call.entry().effects(leaf->index).isWritten && call.holdsFloats(*leaf))
      outputs.push_back(leaf);
  return outputs;
}

Selection selectOutputs(const Call& call, const Names& names) {
  Selection outputs;
  for (const std::string& name : names) {
    const Parameter& parameter = call.entry().signature().find(name);
    size_t before = outputs.size();
    for (const Parameter* leaf : parameter.leaves())
      if (leaf->isPointer() && call.isWritten(leaf->index) && call.holdsFloats(*leaf)) outputs.push_back(leaf);
    if (outputs.size() == before) refuseAsOutput(call, parameter);
  }
  return outputs;
}

Selection selectInputs(const Call& call, const std::optional<Names>& wrt) {
  if (!wrt) {
    return parametersWith(call, [&](const Parameter& leaf) {
      const analysis::BufferEffects& effects = call.entry().effects(leaf.index);
      return call.holdsFloats(leaf) && (!leaf.isPointer() || effects.isRead || !effects.isWritten);
    });
  }
  Selection inputs;
  for (const std::string& name : *wrt) checkInput(call, *inputs.emplace_back(&call.entry().signature().find(name)));
  return inputs;
}

void checkInput(const Call& call, const Parameter& parameter) {
  auto couldHoldFloats = [&](const Parameter& leaf) {
    bool isNull = leaf.isPointer() && !call.array(leaf.index);
    return isNull ? call.entry().lowered().buffer(leaf.index).layout.holdsFloats() : call.holdsFloats(leaf);
  };
  if (!anyLeaf(parameter, couldHoldFloats)) refuseAsInput(call, parameter);
}

autodiff::Parameters indicesOf(const Call& call, const Selection& selection) {
  std::set<unsigned> indices;
  for (const Parameter* parameter : selection)
    for (const Parameter* leaf : parameter->leaves())
      if (call.holdsFloats(*leaf)) indices.insert(call.bufferOf(leaf->index));
  return {indices.begin(), indices.end()};
}

autodiff::Request requestFor(const Call& call, autodiff::Parameters inputs) {
  // A buffer that is written under a name that holds no floats is still an output under one that does.
  Selection written;
  for (const Parameter* leaf : call.entry().signature().leaves()) {
    if (leaf->isPointer() && call.isWritten(leaf->index)) written.push_back(leaf);
    bool isDifferentiated = call.isWritten(leaf->index) || std::ranges::count(inputs, call.bufferOf(leaf->index)) != 0;
    if (isDifferentiated && leaf->accessor && call.array(leaf->index))
      checkElementsAreDistinct(*leaf, *call.array(leaf->index));
  }
  autodiff::Request request{.inputs = std::move(inputs), .outputs = indicesOf(call, written), .overwrites = true};
  for (unsigned axis = 0; axis < request.block.size() && call.entry().isKernel(); ++axis)
    request.block[axis] = call.arguments()[ir::launch_operand::Block + axis].bits;
  return request;
}

Seeds::Seeds(const Call& call, Kind kind, const Record& byName)
    : call_(call), kind_(kind), placement_(kind == Tangents ? call.placement() : call.placement().withAnyStream()) {
  for (const auto& [name, value] : byName) add(call.entry().signature().find(name), value);
}

void Seeds::add(const Parameter& parameter, const Value& value) {
  auto onLeaf = [&](const Parameter& leaf, const Value& part) {
    if (call_.holdsFloats(leaf) && (kind_ == Tangents || (leaf.isPointer() && call_.isWritten(leaf.index))))
      return addLeaf(leaf, part);
    // The seed of a whole struct needs something in the place of its integers.
    if (&leaf == &parameter || !isZero(part)) (kind_ == Tangents ? refuseAsInput : refuseAsOutput)(call_, leaf);
  };
  Destructuring{.onLeaf = onLeaf, .isPartial = true}(parameter, value);
}

void Seeds::addLeaf(const Parameter& leaf, const Value& value) {
  unsigned buffer = call_.bufferOf(leaf.index);
  Shadow seed = check(leaf, value);
  const Parameter* first = givenFor_.try_emplace(buffer, &leaf).first->second;
  auto [earlier, isNew] = shadows_.try_emplace(buffer, seed);
  if (isNew || haveSameContents(earlier->second.argument, seed.argument, *device())) return;
  argumentError(
      fmt::format("'{}' and '{}' are one and the same, but were given different {}s", first->name, leaf.name, noun()),
      "give it once, under either name");
}

Shadow Seeds::check(const Parameter& leaf, const Value& value) {
  if (!leaf.isPointer()) return {{.bits = scalarBits(leaf, value)}};
  Receiver receiver = [&] { return fmt::format("the {} of '{}'", noun(), leaf.name); };
  const auto* array = std::get_if<Array>(&value);
  if (!array) argumentError(fmt::format("{} must be an array, but is {}", receiver(), describe(value)));
  placement_.add(*array, receiver);
  checkLike(*call_.array(leaf.index), *array, call_.entry().effects(leaf.index).alignment, leaf.accessor, receiver);
  std::optional<Array> strided;
  if (leaf.accessor) array = &strided.emplace(withStridesOf(*call_.array(leaf.index), *array, *device()));
  runtime::Buffer buffer = call_.arguments()[leaf.index].buffer;
  buffer.data = bytesOf(*array);
  return {pointerTo(buffer), array->owner};
}

Record recordOf(const Call& call, const Selection& selection, const Shadows& shadows, const runtime::Device& device) {
  Record record;
  for (const Parameter* parameter : selection)
    record.push_back({parameter->name, valueOf(call, *parameter, shadows, device)});
  return record;
}

}  // namespace unweave::driver
