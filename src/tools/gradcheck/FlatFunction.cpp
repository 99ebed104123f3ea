#include "tools/gradcheck/FlatFunction.h"

#include <algorithm>

namespace unweave::tools::gradcheck {

using namespace driver;

FlatFunction::FlatFunction(Call call, ir::Type precision, const Space& inputs, const Space& outputs)
    : call_(std::move(call)), precision_(precision), inputs_(inputs), outputs_(outputs) {}

const Parameter& FlatFunction::leafOf(const Variable& variable) const {
  const auto& leaves = call_.entry().signature().leaves();
  const Parameter* same = *std::ranges::find(leaves, variable.leaf->index, &Parameter::index);
  return call_.holdsFloats(*same) ? *same : **std::ranges::find(leaves, variable.index, &Parameter::index);
}

const ir::Layout& FlatFunction::layoutOf(const Variable& buffer) const {
  return call_.specialization().prepared().buffer(buffer.index).layout;
}

PrivateCall FlatFunction::at(const Numbers& point) const {
  PrivateCall moved(call_, inputs_.indices());
  for (const Variable& input : inputs_.variables()) {
    if (input.leaf->isPointer()) {
      writeFloats(moved.call.arguments()[input.index].buffer, layoutOf(input), input.in(point));
    } else {
      ir::Type type = call_.entry().lowered().parameter(input.index)->type();
      moved.call.setScalar(input.index, ir::floatBits(point[input.begin], type));
    }
  }
  return moved;
}

PrivateCall FlatFunction::run(const Numbers& point, Backend backend) const {
  PrivateCall moved = at(point);
  moved.call.run(call_.specialization().primal(), moved.call.arguments(), launcherFor(backend));
  return moved;
}

Numbers FlatFunction::tangent(const Numbers& point, const Numbers& direction) const {
  return vectorFrom(outputs_,
                    jvp(at(point).call, seedsFrom(Seeds::Tangents, inputs_, direction), launcherFor(call_.backend())));
}

Numbers FlatFunction::gradient(const Numbers& point, const Numbers& cotangent) const {
  PrivateCall moved = at(point);
  Launcher launcher = launcherFor(call_.backend());
  ForwardRun forward(moved.call, {inputs_.indices()}, launcher);
  return vectorFrom(inputs_,
                    forward.pullback(seedsFrom(Seeds::Cotangents, outputs_, cotangent), call_.device(), launcher));
}

Array FlatFunction::arrayLike(const Variable& buffer, std::span<const double> numbers) const {
  Scratch memory = Scratch::zeroed(call_.device(), call_.arguments()[buffer.index].buffer);
  writeFloats(memory.buffer, layoutOf(buffer), numbers);
  return memory.asArray(*call_.array(leafOf(buffer).index));
}

Shadows FlatFunction::seedsFrom(Seeds::Kind kind, const Space& space, const Numbers& vector) const {
  Seeds seeds(call_, kind);
  for (const Variable& variable : space.variables()) {
    const Parameter& leaf = leafOf(variable);
    seeds.add(leaf, leaf.isPointer() ? Value(arrayLike(variable, variable.in(vector))) : Value(vector[variable.begin]));
  }
  return seeds.shadows();
}

Numbers FlatFunction::vectorFrom(const Space& space, const Shadows& results) const {
  Numbers vector(space.size());
  for (const Variable& variable : space.variables()) {
    ir::Layout layout = variable.leaf->isPointer() ? layoutOf(variable) : ir::Layout::of(ir::Type::F64);
    std::ranges::copy(readFloats(results.at(variable.index).argument.buffer, layout), variable.in(vector).begin());
  }
  return vector;
}

}  // namespace unweave::tools::gradcheck
