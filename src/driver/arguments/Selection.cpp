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

/// What tangents and cotangents differ in.
struct SeedRules {
  std::string_view noun;
  bool (*accepts)(const Call&, const Parameter& leaf);
  void (*refuse)(const Call&, const Parameter&);
};

runtime::Argument checkSeed(const Call& call, const Parameter& leaf, const Value& value, std::string_view noun,
                            Placement& placement, std::vector<Array>& arrays) {
  if (!leaf.isPointer()) return {.bits = scalarBits(leaf, value)};
  Receiver receiver = [&] { return fmt::format("the {} of '{}'", noun, leaf.name); };
  const auto* array = std::get_if<Array>(&value);
  if (!array) argumentError(fmt::format("{} must be an array, but is {}", receiver(), describe(value)));
  placement.add(*array, receiver);
  checkLike(*call.array(leaf.index), *array, call.entry().effects(leaf.index).alignment, leaf.accessor, receiver);
  if (leaf.accessor)
    array = &arrays.emplace_back(withStridesOf(*call.array(leaf.index), *array, *placement.open(call.backend())));
  runtime::Buffer buffer = call.arguments()[leaf.index].buffer;
  buffer.data = bytesOf(*array);
  return pointerTo(buffer);
}

Seeds checkSeeds(const Call& call, const Record& given, const SeedRules& rules, Placement& placement) {
  Seeds seeds;
  std::map<unsigned, const Parameter*> givenFor;
  for (const NamedValue& item : given) {
    const Parameter& parameter = call.entry().signature().find(item.name);
    auto add = [&](const Parameter& leaf, const Value& value) {
      if (!rules.accepts(call, leaf)) {
        // The seed of a whole struct needs something in the place of its integers.
        if (&leaf == &parameter || !isZero(value)) rules.refuse(call, leaf);
        return;
      }
      unsigned buffer = call.bufferOf(leaf.index);
      runtime::Argument seed = checkSeed(call, leaf, value, rules.noun, placement, seeds.arrays);
      const Parameter* first = givenFor.try_emplace(buffer, &leaf).first->second;
      auto [earlier, isNew] = seeds.try_emplace(buffer, seed);
      if (isNew || haveSameContents(earlier->second, seed, *placement.open(call.backend()))) return;
      argumentError(fmt::format("'{}' and '{}' are one and the same, but were given different {}s", first->name,
                                leaf.name, rules.noun),
                    "give it once, under either name");
    };
    Destructuring{.onLeaf = add, .isPartial = true}(parameter, item.value);
  }
  return seeds;
}

}  // namespace

Selection selectOutputs(const Call& call) {
  Selection outputs;
  for (const Parameter* leaf : call.entry().signature().leaves())
    if (leaf->isPointer() && call.entry().effects(leaf->index).isWritten && call.holdsFloats(*leaf))
      outputs.push_back(leaf);
  return outputs;
}

Selection selectInputs(const Call& call, const std::optional<Names>& wrt) {
  if (!wrt) {
    return parametersWith(call, [&](const Parameter& leaf) {
      const analysis::BufferEffects& effects = call.entry().effects(leaf.index);
      return call.holdsFloats(leaf) && (!leaf.isPointer() || effects.isRead || !effects.isWritten);
    });
  }
  auto couldHoldFloats = [&](const Parameter& leaf) {
    bool isNull = leaf.isPointer() && !call.array(leaf.index);
    return isNull ? call.entry().lowered().buffer(leaf.index).layout.holdsFloats() : call.holdsFloats(leaf);
  };
  Selection inputs;
  for (const std::string& name : *wrt) {
    const Parameter& parameter = call.entry().signature().find(name);
    if (!anyLeaf(parameter, couldHoldFloats)) refuseAsInput(call, parameter);
    inputs.push_back(&parameter);
  }
  return inputs;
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
  return {.inputs = std::move(inputs), .outputs = indicesOf(call, written), .overwrites = true};
}

Seeds checkTangents(const Call& call, const Record& tangents) {
  auto accepts = [](const Call& call, const Parameter& leaf) { return call.holdsFloats(leaf); };
  Placement placement = call.placement();
  return checkSeeds(call, tangents, {"tangent", accepts, refuseAsInput}, placement);
}

Seeds checkCotangents(const Call& call, const Record& cotangents, Placement& placement) {
  auto accepts = [](const Call& call, const Parameter& leaf) {
    return leaf.isPointer() && call.holdsFloats(leaf) && call.isWritten(leaf.index);
  };
  return checkSeeds(call, cotangents, {"cotangent", accepts, refuseAsOutput}, placement);
}

}  // namespace unweave::driver
