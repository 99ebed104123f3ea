#include "driver/arguments/Call.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "driver/Errors.h"
#include "driver/arguments/Buffers.h"
#include "driver/arguments/LaunchLimits.h"
#include "driver/arguments/Scalars.h"
#include "driver/arguments/Strided.h"

namespace unweave::driver {

Call::Call(std::shared_ptr<const CompiledEntry> entry)
    : entry_(std::move(entry)), arguments_(entry_->lowered().numParameters()) {
  aliasing_.bufferOf.resize(arguments_.size());
  std::iota(aliasing_.bufferOf.begin(), aliasing_.bufferOf.end(), 0);
  arrays_.reserve(entry_->signature().leaves().size());
}

Call::Call(std::shared_ptr<const CompiledEntry> entry, const std::optional<LaunchShape>& shape,
           const Arguments& arguments, const std::optional<Aliases>& aliases)
    : Call(std::move(entry)) {
  if (!shape && entry_->isKernel()) {
    launchError(fmt::format("the kernel '{}' has no launch shape", entry_->name()),
                "call it as kernel[grid, block](...)");
  }
  if (shape) {
    bindShape(*shape);
    checkLaunchBounds(entry_->name(), *shape, entry_->limits());
  }
  Destructuring bind{.onLeaf = [&](const Parameter& leaf, const Value& value) { bindLeaf(leaf, value); },
                     .onSequence = [&](const Parameter& aggregate) { givenInOrder_.push_back(&aggregate); }};
  std::vector<const Value*> values = entry_->signature().match(arguments);
  for (size_t i = 0; i < values.size(); ++i) bind(entry_->signature().parameters()[i], *values[i]);
  device_ = placement_.open(backend());
  if (shape) checkSharedMemory(entry_->name(), entry_->staticSharedBytes(), shape->sharedBytes, *device_);
  bindGlobals();
  if (aliases) {
    assumeAliases(*aliases);
  } else {
    findAliases();
  }
  chooseLayouts();
}

Call::Call(std::shared_ptr<const CompiledEntry> entry, const std::optional<LaunchShape>& shape)
    : Call(std::move(entry)) {
  constexpr LaunchShape Typical = {.block = {256, 1, 1}};
  if (entry_->isKernel()) bindShape(shape.value_or(Typical));
  for (const Parameter* leaf : entry_->signature().leaves())
    if (leaf->isPointer() && !leaf->isHandle()) bindArray(*leaf, Array{.shape = {0}});
  bindGlobals();
}

Call::Call(std::shared_ptr<const CompiledEntry> entry, const Assumptions& assumptions)
    : Call(std::move(entry), std::nullopt) {
  // Its derivatives must serve every shape.
  if (entry_->isKernel()) std::ranges::fill_n(&arguments_[ir::launch_operand::Block], 3, runtime::Argument{});
  for (auto& [index, array] : arrays_)
    if (assumptions.contents.contains(index)) array.type = assumptions.contents.at(index);
  assumeAliases(assumptions.same);
  chooseLayouts();
}

void Call::bindShape(const LaunchShape& shape) {
  checkShape(entry_->name(), shape);
  for (unsigned axis = 0; axis < 3; ++axis) {
    arguments_[ir::launch_operand::Grid + axis].bits = shape.grid[axis];
    arguments_[ir::launch_operand::Block + axis].bits = shape.block[axis];
  }
  arguments_[ir::launch_operand::SharedBytes].bits = shape.sharedBytes;
}

void Call::bindLeaf(const Parameter& leaf, const Value& value) {
  const auto* given = std::get_if<Array>(&value);
  if (leaf.isHandle()) {
    const auto* number = std::get_if<int64_t>(&value);
    if (number ? *number != 0 : !std::holds_alternative<std::nullptr_t>(value)) {
      argumentError(fmt::format("{} takes None or 0, but was given {}", leaf.label(), describe(value)),
                    "work runs in order, on the stream of the arrays");
    }
    aliasing_.bufferOf[leaf.index] = transform::Aliasing::Null;
  } else if (leaf.isPointer()) {
    if (given) {
      placement_.add(*given, [&] { return leaf.label(); }, entry_->backend());
      checkBuffer(leaf, *given, entry_->effects(leaf.index));
      bindArray(leaf, *given);
      unsigned next = leaf.index + 1;
      if (leaf.accessor)
        for (int64_t number : sizesAndStrides(leaf, *given)) arguments_[next++].bits = number;
    } else if (std::holds_alternative<std::nullptr_t>(value)) {
      aliasing_.bufferOf[leaf.index] = transform::Aliasing::Null;
    } else {
      argumentError(fmt::format("{} takes an array or None, but was given {}", leaf.label(), describe(value)));
    }
  } else if (leaf.type->kind == SourceType::Kind::Opaque) {
    if (!given || given->bytes() != leaf.type->size) {
      argumentError(fmt::format("{} takes an array of its {} bytes, but was given {}", leaf.label(), leaf.type->size,
                                describe(value)));
    }
    checkAddressable(*given, [&] { return leaf.label(); });
    for (size_t i = 0; i < leaf.type->size; ++i)
      arguments_[leaf.index + i].bits = std::to_integer<uint8_t>(bytesOf(*given)[i]);
  } else {
    arguments_[leaf.index].bits = scalarBits(leaf, value);
  }
}

void Call::bindArray(const Parameter& pointer, const Array& array) {
  size_t elementSize = pointer.isUntyped() ? array.type.size : pointer.type->members[0].size;
  arguments_[pointer.index] =
      pointerTo({bytesOf(array), array.bytes(), pointer.name, std::max<size_t>(elementSize, 1)});
  arrays_.emplace_back(pointer.index, array);
}

void Call::bindGlobals() {
  std::vector<std::byte*> addresses = entry_->storage().place(entry_->globals(), device_);
  const ir::Function& function = entry_->lowered();
  for (unsigned i = 0; i < addresses.size(); ++i) {
    unsigned index = entry_->signature().firstGlobal() + i;
    arguments_[index] = pointerTo({addresses[i], sizeOf(entry_->globals()[i]), function.parameter(index)->name,
                                   function.buffer(index).layout.size});
  }
}

void Call::findAliases() {
  auto forEachOverlap = [&](auto&& visit) {
    for (unsigned second = 0; second < arguments_.size(); ++second) {
      for (const auto& [first, array] : arrays_)
        if (first < second && overlap(arguments_[first].buffer, arguments_[second].buffer)) visit(first, second);
    }
  };
  forEachOverlap([&](unsigned first, unsigned second) {
    const runtime::Buffer &a = arguments_[first].buffer, &b = arguments_[second].buffer;
    if (a.data == b.data && a.bytes == b.bytes) aliasing_.bufferOf[second] = bufferOf(first);
  });
  forEachOverlap([&](unsigned first, unsigned second) {
    if (bufferOf(first) == bufferOf(second) || (!isWritten(first) && !isWritten(second))) return;
    argumentError(
        fmt::format("'{}' and '{}' overlap in part, and '{}' is written", arguments_[first].buffer.name,
                    arguments_[second].buffer.name, arguments_[isWritten(first) ? first : second].buffer.name),
        "pass the very same array for both, or arrays that are apart");
  });
}

void Call::assumeAliases(const Aliases& aliases) {
  for (auto [a, b] : aliases) {
    unsigned first = std::min(bufferOf(a), bufferOf(b)), second = std::max(bufferOf(a), bufferOf(b));
    std::ranges::replace(aliasing_.bufferOf, second, first);
  }
}

/// A buffer is laid out as the first of its names under which it holds floats.
void Call::chooseLayouts() {
  for (const Parameter* leaf : entry_->signature().leaves()) {
    if (!array(leaf->index)) continue;
    unsigned buffer = bufferOf(leaf->index);
    if (buffer == leaf->index) {
      if (leaf->isUntyped()) aliasing_.layouts[buffer] = layoutOf(*leaf);
    } else if (holdsFloats(*leaf)) {
      const ir::Layout& declared = entry_->lowered().buffer(buffer).layout;
      ir::Layout& layout = aliasing_.layouts.try_emplace(buffer, declared).first->second;
      if (!layout.holdsFloats()) layout = layoutOf(*leaf);
    }
  }
}

ir::Layout Call::layoutOf(const Parameter& pointer) const {
  return pointer.isUntyped() ? driver::layoutOf(*array(pointer.index)) : entry_->lowered().buffer(pointer.index).layout;
}

void Call::run(const HostProgram& program, std::span<const runtime::Argument> arguments,
               const Launcher& launcher) const {
  program.run(arguments, *device_, launcher);
  noteRun();
}

void Call::noteRun() const {
  for (unsigned i = 0; i < entry_->globals().size(); ++i)
    if (isWritten(entry_->signature().firstGlobal() + i)) entry_->storage().noteWritten(entry_->globals()[i], *device_);
}

void Call::moveBuffer(unsigned index, std::byte* data) {
  for (unsigned name = 0; name < arguments_.size(); ++name) {
    if (bufferOf(name) != index) continue;
    arguments_[name].buffer.data = data;
    arguments_[name] = pointerTo(arguments_[name].buffer);
  }
}

const Array* Call::array(unsigned index) const {
  auto found = std::ranges::find(arrays_, index, &std::pair<unsigned, Array>::first);
  return found == arrays_.end() ? nullptr : &found->second;
}

unsigned Call::bufferOf(unsigned index) const {
  return aliasing_.bufferOf[index] == transform::Aliasing::Null ? index : aliasing_.bufferOf[index];
}

bool Call::isWritten(unsigned index) const {
  for (unsigned other = 0; other < arguments_.size(); ++other)
    if (aliasing_.bufferOf[other] == bufferOf(index) && entry_->effects(other).isWritten) return true;
  return false;
}

bool Call::holdsFloats(const Parameter& leaf) const {
  return array(leaf.index) ? layoutOf(leaf).holdsFloats() : leaf.type->kind == SourceType::Kind::Float;
}

bool Call::wasGivenInOrder(const Parameter& aggregate) const {
  return std::ranges::find(givenInOrder_, &aggregate) != givenInOrder_.end();
}

}  // namespace unweave::driver
