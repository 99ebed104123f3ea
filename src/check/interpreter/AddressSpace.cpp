#include "check/interpreter/AddressSpace.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace unweave::check {
namespace {

using enum ir::Opcode;

/// As a float this is a NaN, so that reading what was never written does not pass for right.
constexpr int kUnwritten = 0xff;

ir::Diagnostic describeWildAccess(const Access& access, const std::string& action) {
  if (access.address < kNullPage)
    return {access.op.location, action + " memory through a null pointer", "pass an array, or test the pointer first"};
  return {access.op.location, fmt::format("{} address {:#x}, which is in no array", action, access.address),
          "check how the pointer is computed"};
}

ir::Diagnostic describeOverrun(const Access& access, const std::string& action) {
  const Array& array = *access.array;
  size_t count = array.buffer.bytes / array.buffer.elementSize;
  std::string size = fmt::format("{} element{}", count, count == 1 ? "" : "s");
  bool startsInside = array.holds(access.address, 1, access.thread);
  if (array.space == Space::Shared || startsInside) size += fmt::format(" ({} bytes)", array.buffer.bytes);
  bool isRange = !access.op.isAccess();
  std::string_view remedy = isRange ? "check the count, which is in bytes" : "guard the index";
  return {access.op.location,
          fmt::format("{} {}{}, but '{}' has {}", action, startsInside ? fmt::format("{} bytes at ", access.size) : "",
                      array.describeElement(access.address, access.thread), array.name(), size),
          fmt::format("{}, or make the array larger{}", remedy,
                      array.space == Space::Shared ? "; a launch gives its size in bytes" : "")};
}

ir::Diagnostic describeUseAfterFree(const Access& access, const std::string& action) {
  ir::Diagnostic diagnostic{
      access.op.location,
      fmt::format("{} {}, which has been freed", action, access.array->describeElement(access.address, access.thread))};
  explainFreed(diagnostic, *access.array->lifetime);
  return diagnostic;
}

}  // namespace

std::string_view Array::name() const {
  if (!buffer.name.empty()) return buffer.name;
  return space == Space::Shared ? "shared memory" : space == Space::Local ? "a local array" : "a buffer";
}

Element Array::elementAt(uint64_t address, Thread thread) const {
  auto offset = static_cast<int64_t>(address - start(thread)), size = static_cast<int64_t>(buffer.elementSize);
  return {std::string(name()), offset / size - (offset % size < 0)};
}

std::string Array::describeElement(uint64_t address, Thread thread) const {
  bool isScalar = space != Space::Global && buffer.bytes == buffer.elementSize;
  if (isScalar && holds(address, 1, thread)) return fmt::format("'{}'", name());
  return fmt::format("'{}[{}]'", name(), elementAt(address, thread).index);
}

Hazard hazardOf(Fault fault) {
  constexpr std::array kHazards = {Hazard::OutOfBounds, Hazard::Misaligned, Hazard::UseAfterFree};
  return kHazards[static_cast<size_t>(fault)];
}

unsigned alignmentOf(const Access& access) {
  return access.op.attributes.align != 0 ? access.op.attributes.align : access.size;
}

ir::Diagnostic describe(Fault fault, const Access& access, const std::string& who, std::string_view verb) {
  std::string action = fmt::format("{} {}", who, verb);
  if (!access.array) return describeWildAccess(access, action);
  if (fault == Fault::Freed) return describeUseAfterFree(access, action);
  if (fault == Fault::OutOfBounds) return describeOverrun(access, action);
  return {access.op.location,
          fmt::format("{} {} at a misaligned address: this access needs a multiple of {} bytes", action,
                      access.array->describeElement(access.address, access.thread), alignmentOf(access)),
          "pad the array so that the offset is such a multiple, or access it through a narrower type"};
}

AddressSpace::AddressSpace(const runtime::LaunchRecord& launch, Heap* heap)
    : launch_(launch), sharedBytes_(runtime::allocate(launch.sharedBytes)) {
  for (const runtime::Argument& argument : launch.arguments) arrays_.push_back({Space::Global, argument.buffer});
  for (const runtime::Buffer& buffer : launch.reachable) arrays_.push_back({Space::Global, buffer});
  for (Array& array : arrays_) {
    array.buffer.elementSize = std::max<size_t>(array.buffer.elementSize, 1);
    if (heap) array.lifetime = heap->find(array.buffer.data);
  }
}

Cell AddressSpace::argument(size_t index) const {
  const runtime::Argument& argument = launch_.arguments[index];
  return {argument.bits, argument.buffer.data ? static_cast<Origin>(index + 1) : 0};
}

void AddressSpace::beginBlock() {
  if (!remembered_.empty()) remembered_ = {};
}

Origin AddressSpace::declare(const ir::Op& op, uint64_t bytes, std::optional<uint64_t> offset) {
  if (offset && (bytes > launch_.sharedBytes || *offset > launch_.sharedBytes - bytes))
    ir::internalError(fmt::format("'{}' lies outside the shared memory of its launch", op.result()->name));
  Declared& declared = declared_[&op];
  if (!declared.origin) {
    arrays_.emplace_back();
    declared.origin = arrays_.size();
  }

  Array& array = arrays_[declared.origin - 1];
  size_t alignment = std::max<size_t>(op.attributes.align, 16);
  array.space = op.is(Local) ? Space::Local : Space::Shared;
  array.threadStride = op.is(Local) ? (bytes + alignment - 1) / alignment * alignment : 0;
  size_t total = op.is(Local) ? array.threadStride * volumeOf(launch_.block) : bytes;
  if (!offset && (!declared.storage || array.buffer.bytes != bytes)) declared.storage = runtime::allocate(total);
  array.buffer = {offset ? sharedBytes_.get() + *offset : declared.storage.get(), bytes, op.result()->name,
                  std::max<size_t>(op.attributes.stride, 1)};
  std::memset(array.buffer.data, op.hasFlag(ir::flag::Zeroed) ? 0 : kUnwritten, total);
  return declared.origin;
}

const Array* AddressSpace::find(const Cell& pointer, Thread thread) const {
  Origin origin = pointer.origin ? pointer.origin : originAt(pointer.bits, thread);
  return origin ? &(*this)[origin] : nullptr;
}

Origin AddressSpace::originAt(uint64_t address, Thread thread) const {
  for (Origin origin = 1; origin <= arrays_.size(); ++origin)
    if ((*this)[origin].holds(address, 1, thread)) return origin;
  return 0;
}

/// A pointer that the host stored belongs to the array that it points into, unless it could be the end of another.
Origin AddressSpace::originOfForeignPointer(uint64_t address, Thread thread) const {
  Origin found = 0;
  for (Origin origin = 1; origin <= arrays_.size(); ++origin) {
    const Array& array = (*this)[origin];
    if (!array.buffer.data || !array.holds(address, 0, thread)) continue;
    if (!found) found = origin;
    const runtime::Buffer& first = (*this)[found].buffer;
    if (first.data != array.buffer.data || first.bytes != array.buffer.bytes) return 0;
  }
  return found;
}

Cell AddressSpace::load(const Access& access, ir::Type type) const {
  Cell value;
  std::memcpy(&value.bits, reinterpret_cast<const void*>(access.address), access.size);
  if (!remembered_.empty()) {
    auto found = remembered_.find(access.address);
    if (found != remembered_.end() && found->second.bits == value.bits) return found->second;
  }
  if (type == ir::Type::Ptr) value.origin = originOfForeignPointer(value.bits, access.thread);
  return value;
}

void AddressSpace::store(const Access& access, const Cell& value) {
  std::memcpy(reinterpret_cast<void*>(access.address), &value.bits, access.size);
  if (value.origin || value.taint)
    remembered_[access.address] = value;
  else if (!remembered_.empty())
    remembered_.erase(access.address);
}

}  // namespace unweave::check
