// Arrays that are not in row-major order, which only PyTorch's PackedTensorAccessor takes. Such an array is one buffer,
// from its first element to its last, and its derivatives are laid out as it is.
#pragma once

#include "driver/arguments/Buffers.h"
#include "runtime/Device.h"

namespace unweave::driver {

/// Whether it is a PackedTensorAccessor, whose members are a pointer, the sizes and the strides.
bool isAccessor(const SourceType& type);

/// The values of an accessor's sizes and then of its strides. Refuses an array that they cannot describe.
std::vector<int64_t> sizesAndStrides(const Parameter& accessor, const Array& array);

/// Refuses an array in which several elements have one address, and so cannot have a derivative each.
void checkElementsAreDistinct(const Parameter& accessor, const Array& array);

/// For each element, in row-major order, how many elements from the first it lies. No stride may be negative.
std::vector<size_t> placesOf(const Array& array);

/// `array` itself if it has the strides of `model`, or else a copy that has. It must have its shape and type.
Array withStridesOf(const Array& model, const Array& array, const runtime::Device& device);

}  // namespace unweave::driver
