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

Array Scratch::asArray(Array like) const {
  like.data = buffer.data;
  like.owner = owner;
  like.isReadOnly = false;
  return like;
}

std::vector<Argument> argumentsFor(const HostProgram& program, std::span<const Argument> primals,
                                   const Shadows& derivatives, const OtherArguments& others) {
  const ir::Function& function = program.function();
  std::vector<Argument> arguments(function.numParameters());
  for (unsigned index = 0; index < arguments.size(); ++index) {
    Argument& argument = arguments[index];
    switch (ir::Role role = function.role(index); role.kind) {
      case ir::Role::Primal: argument = primals[index]; break;
      case ir::Role::DerivativeOf:
        if (!derivatives.empty()) argument = derivatives.at(role.of).argument;
        argument.buffer.name = function.parameter(index)->name;
        break;
      case ir::Role::Residual:
        if (!others.residuals.empty()) argument = pointerTo(others.residuals[role.of]);
        argument.buffer.name = function.parameter(index)->name;
        argument.buffer.elementSize = function.buffer(index).layout.size;
        break;
      case ir::Role::ExtentOf: argument.bits = primals[role.of].buffer.bytes; break;
      default: argument.bits = others.budget;
    }
  }
  return arguments;
}

}  // namespace unweave::driver
