#include "driver/execute/ShadowBuffers.h"

#include "driver/arguments/Buffers.h"

namespace unweave::driver {

using runtime::Argument;
using runtime::Buffer;
using runtime::Device;

Scratch Scratch::like(const Device& device, const Buffer& buffer) {
  size_t skew = reinterpret_cast<uintptr_t>(buffer.data) % MaxAlignment;
  std::shared_ptr<std::byte> memory = device.allocate(buffer.bytes + skew);
  Scratch scratch{memory, buffer};
  scratch.buffer.data = memory.get() + skew;
  return scratch;
}

Scratch Scratch::zeroed(const Device& device, const Buffer& like) {
  Scratch scratch = Scratch::like(device, like);
  device.zero(scratch.buffer.data, like.bytes);
  return scratch;
}

Scratch Scratch::copyOf(const Device& device, const Buffer& buffer) {
  Scratch scratch = like(device, buffer);
  device.copy(scratch.buffer.data, buffer.data, buffer.bytes);
  return scratch;
}

void Shadows::borrow(unsigned index, Argument shadow) {
  const ir::Function& entry = call_.entry().lowered();
  std::string_view primal =
      index < entry.numParameters() ? std::string_view(entry.parameter(index)->name) : arguments[index].buffer.name;
  shadow.buffer.name = names_.emplace_back("d_" + std::string(primal));
  arguments.push_back(shadow);
}

void Shadows::own(unsigned index, Scratch shadow) {
  borrow(index, pointerTo(shadow.buffer));
  owned_.emplace(index, std::move(shadow));
}

void Shadows::ownSeeded(unsigned index, const Seeds& seeds) {
  auto seed = seeds.find(index);
  own(index, seed != seeds.end() ? Scratch::copyOf(device_, seed->second.buffer)
                                 : Scratch::zeroed(device_, arguments[index].buffer));
}

Record Shadows::results(const Selection& selection) const {
  Record record;
  for (const Parameter* parameter : selection) record.push_back({parameter->name, resultFor(*parameter)});
  return record;
}

/// In the form in which the argument was given. What holds no floats is null in a sequence, and left out of a record.
Value Shadows::resultFor(const Parameter& parameter) const {
  if (parameter.isLeaf()) return call_.holdsFloats(parameter) ? resultForLeaf(parameter) : nullptr;
  Sequence sequence;
  Record record;
  bool isInOrder = parameter.type->kind == SourceType::Kind::Array || call_.wasGivenInOrder(parameter);
  for (const Parameter& member : parameter.members) {
    if (isInOrder) {
      sequence.push_back(resultFor(member));
    } else if (!indicesOf(call_, {&member}).empty()) {
      record.push_back({member.declaredType().name, resultFor(member)});
    }
  }
  return isInOrder ? Value(std::move(sequence)) : Value(std::move(record));
}

Value Shadows::resultForLeaf(const Parameter& leaf) const {
  const Scratch& shadow = owned_.at(call_.bufferOf(leaf.index));
  if (!leaf.isPointer()) return device_.read<double>(shadow.buffer.data);
  Array result = *call_.array(leaf.index);
  result.data = shadow.buffer.data;
  result.owner = shadow.owner;
  result.isReadOnly = false;
  result.stream = device_.stream();
  return result;
}

}  // namespace unweave::driver
