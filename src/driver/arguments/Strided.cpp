#include "driver/arguments/Strided.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "driver/Errors.h"

namespace unweave::driver {
namespace {

constexpr const char* MakeContiguous = "pass a contiguous copy, such as numpy.ascontiguousarray() makes";

std::vector<int64_t> byteStridesOf(const Array& array) {
  if (!array.isContiguous) return array.strides;
  std::vector<int64_t> strides(array.shape.size());
  int64_t stride = array.type.size;
  for (size_t axis = strides.size(); axis-- > 0; stride *= array.shape[axis]) strides[axis] = stride;
  return strides;
}

/// Of the element that comes `position`th in row-major order.
int64_t offsetOf(size_t position, const std::vector<size_t>& shape, const std::vector<int64_t>& strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    offset += static_cast<int64_t>(position % shape[axis]) * strides[axis];
  return offset;
}

}  // namespace

bool isAccessor(const SourceType& type) {
  std::string_view name = type.spelling;
  if (name.starts_with("const ")) name.remove_prefix(name.find(' ') + 1);
  return type.kind == SourceType::Kind::Struct && name.starts_with("at::GenericPackedTensorAccessor<") &&
         name.ends_with('>');
}

std::vector<int64_t> sizesAndStrides(const Parameter& accessor, const Array& array) {
  const SourceType& sizes = accessor.accessor->members[1];
  if (array.shape.size() != sizes.count) {
    argumentError(fmt::format("{} takes an array of {} dimensions, but was given one of {}", accessor.label(),
                              sizes.count, array.shape.size()));
  }
  std::vector<int64_t> values(array.shape.begin(), array.shape.end());
  for (int64_t stride : byteStridesOf(array)) {
    int64_t elementSize = accessor.type->members[0].size;
    if (stride < 0 || stride % elementSize != 0) {
      argumentError(
          fmt::format("{} was given an array with a stride of {} bytes, which is not a natural number of elements",
                      accessor.label(), stride),
          MakeContiguous);
    }
    values.push_back(stride / elementSize);
  }
  if (sizes.members[0].size < sizeof(int64_t) &&
      std::max<int64_t>(std::ranges::max(values), array.bytes() / array.type.size) > INT32_MAX)
    argumentError(fmt::format("{} was given an array that is too large for its indices", accessor.label()),
                  "use PackedTensorAccessor64");
  return values;
}

void checkElementsAreDistinct(const Parameter& accessor, const Array& array) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < array.strides.size(); ++axis)
    if (array.shape[axis] > 1) axes.emplace_back(array.strides[axis], array.shape[axis]);
  std::ranges::sort(axes);
  int64_t covered = array.type.size;
  for (auto [stride, size] : axes) {
    if (stride < covered) {
      argumentError(
          fmt::format("{} was given an array whose elements share memory, as in a broadcast, so it has no derivative",
                      accessor.label()),
          fmt::format("leave it out of wrt, or {}", MakeContiguous));
    }
    covered += stride * (size - 1);
  }
}

std::vector<size_t> placesOf(const Array& array) {
  std::vector<int64_t> strides = byteStridesOf(array);
  std::vector<size_t> places(array.count());
  for (size_t i = 0; i < places.size(); ++i) places[i] = offsetOf(i, array.shape, strides) / array.type.size;
  return places;
}

Array withStridesOf(const Array& model, const Array& array, const runtime::Device& device) {
  if (model.isContiguous && array.isContiguous) return array;
  std::vector<int64_t> from = byteStridesOf(array), to = byteStridesOf(model);
  // What lies between the elements must be zero.
  if (from == to && array.bytes() == array.count() * array.type.size) return array;

  int64_t before = 0;
  for (size_t axis = 0; axis < from.size(); ++axis)
    before -= std::min<int64_t>(from[axis], 0) * static_cast<int64_t>(array.shape[axis] - 1);
  std::vector<std::byte> source(array.bytes()), target(model.bytes());
  device.read(source.data(), bytesOf(array) - before, source.size());
  for (size_t i = 0; i < array.count(); ++i)
    std::memcpy(&target[offsetOf(i, model.shape, to)], &source[before + offsetOf(i, array.shape, from)],
                array.type.size);

  std::shared_ptr<std::byte> memory = device.allocate(target.size());
  device.write(memory.get(), target.data(), target.size());
  Array copy = model;
  copy.data = memory.get();
  copy.owner = memory;
  return copy;
}

}  // namespace unweave::driver
