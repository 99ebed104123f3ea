#include "driver/arguments/Buffers.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "driver/Errors.h"

namespace unweave::driver {
namespace {

using Kind = DataType::Kind;

bool holdsPointers(const std::vector<Field>& fields) {
  return std::ranges::any_of(fields, [](const Field& field) { return field.type.kind == Kind::Pointer; });
}

std::string shapeOf(const Array& array) { return fmt::format("({})", fmt::join(array.shape, ", ")); }

/// Every scalar of the struct must be in its place in the array, and under no other member's name.
bool hasFields(const Array& array, const std::vector<Field>& wanted) {
  return std::ranges::all_of(wanted, [&](const Field& field) {
    if (field.type.kind == Kind::Unknown) return true;
    auto placed = std::ranges::find(array.fields, field.offset, &Field::offset);
    auto named = std::ranges::find(array.fields, field.name, &Field::name);
    return placed != array.fields.end() && placed->type == field.type &&
           (named == array.fields.end() || named == placed);
  });
}

void checkElements(const Parameter& pointer, const Array& array) {
  const SourceType& target = pointer.type->members[0];
  DataType element = dataTypeOf(target);
  if (pointer.isUntyped() || array.type == pointer.pointeeScalar) return;
  if (array.type == element && hasFields(array, pointer.pointee)) return;
  Array wanted{.type = pointer.pointeeScalar.value_or(element)};
  if (!pointer.pointeeScalar) wanted.fields = pointer.pointee;
  argumentError(fmt::format("{} takes an array of {}, but was given one of {}", pointer.label(),
                            describeElements(wanted), describeElements(array)),
                pointer.pointeeScalar ? "nothing is converted silently; make the array with that dtype"
                                      : "use a structured dtype with these fields, made with align=True");
}

void checkAlignment(const Array& array, unsigned alignment, const Receiver& receiver) {
  alignment = std::min(alignment, MaxAlignment);
  size_t excess = reinterpret_cast<uintptr_t>(array.data) % alignment;
  if (excess == 0 || array.count() == 0) return;
  argumentError(fmt::format("{} is misaligned: its accesses need an address that is a multiple of {}, and it starts {} "
                            "bytes past one",
                            receiver(), alignment, excess),
                "pass a copy, or a view that starts at an aligned element");
}

void checkContiguous(const Array& array, const Receiver& receiver) {
  if (array.isContiguous) return;
  argumentError(fmt::format("{} was given an array that is not contiguous in row-major order", receiver()),
                "pass a contiguous copy, such as numpy.ascontiguousarray() makes");
}

}  // namespace

bool overlap(const runtime::Buffer& a, const runtime::Buffer& b) {
  return std::max(a.data, b.data, std::less()) < std::min(a.data + a.bytes, b.data + b.bytes, std::less());
}

runtime::Argument pointerTo(const runtime::Buffer& buffer) {
  return {reinterpret_cast<uintptr_t>(buffer.data), buffer};
}

void checkAddressable(const Array& array, const Receiver& receiver) {
  if (!array.device.empty()) {
    argumentError(
        fmt::format("{} was given an array on the device {}, but is passed by value", receiver(), array.device),
        "copy the array to the host's memory");
  }
  checkContiguous(array, receiver);
}

void checkBuffer(const Parameter& pointer, const Array& array, const analysis::BufferEffects& effects) {
  Receiver receiver = [&] { return pointer.label(); };
  const SourceType& target = pointer.type->members[0];
  if (!pointer.accessor) checkContiguous(array, receiver);
  if (target.kind == SourceType::Kind::Opaque && target.spelling.ends_with(")"))
    argumentError(fmt::format("{} is a pointer to a function, which cannot be passed in", pointer.label()));
  if (holdsPointers(pointer.pointee) || array.type.kind == Kind::Pointer || holdsPointers(array.fields)) {
    argumentError(fmt::format("{} would be a buffer holding pointers, which is not supported", pointer.label()),
                  "pass each array as a parameter, or in a struct by value; or store offsets into one array");
  }
  checkElements(pointer, array);
  if (target.size > 1 && array.bytes() % target.size != 0) {
    argumentError(
        fmt::format("{} has elements of {} bytes, but was given {} bytes, which is not a whole number of them",
                    pointer.label(), target.size, array.bytes()));
  }
  checkAlignment(array, effects.alignment, receiver);
  if (effects.isWritten && array.isReadOnly) {
    ir::Diagnostic written{effects.firstWrite,
                           fmt::format("{} is written, but was given a read-only array", pointer.label()),
                           "pass a writable copy"};
    throw ir::Error(ir::ErrorKind::Argument, written);
  }
}

void checkLike(const Array& argument, const Array& array, unsigned alignment, bool mayBeStrided,
               const Receiver& receiver) {
  if (!mayBeStrided) checkContiguous(array, receiver);
  if (array.type != argument.type || array.fields != argument.fields) {
    argumentError(fmt::format("{} must be an array of {} like the argument, but is one of {}", receiver(),
                              describeElements(argument), describeElements(array)));
  }
  bool isFlat = array.shape.size() <= 1 || argument.shape.size() <= 1;
  if (isFlat ? array.count() != argument.count() : array.shape != argument.shape) {
    argumentError(fmt::format("{} must have the argument's shape, {}, but has the shape {}", receiver(),
                              shapeOf(argument), shapeOf(array)));
  }
  checkAlignment(array, alignment, receiver);
}

}  // namespace unweave::driver
