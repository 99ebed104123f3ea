// Checks the arrays that are given for pointers.
#pragma once

#include "analysis/memory/Effects.h"
#include "driver/arguments/Signature.h"
#include "runtime/Launch.h"

namespace unweave::driver {

/// The widest access that a GPU makes, and so the most alignment that a buffer can need.
constexpr unsigned MaxAlignment = 16;

/// Names what an array was given for. It is only called for a message.
using Receiver = std::function<std::string()>;

inline std::byte* bytesOf(const Array& array) { return static_cast<std::byte*>(array.data); }
bool overlap(const runtime::Buffer& a, const runtime::Buffer& b);

/// A pointer to the start of the buffer.
runtime::Argument pointerTo(const runtime::Buffer& buffer);

/// Refuses an array that is not one run of the host's memory, as a value that is passed by value must be.
void checkAddressable(const Array& array, const Receiver& receiver);

/// Refuses an array that the pointer does not take, or that the entry cannot use as it does.
void checkBuffer(const Parameter& pointer, const Array& array, const analysis::BufferEffects& effects);

/// Refuses a tangent or a cotangent that is not like its argument. One of the two may be flat.
void checkLike(const Array& argument, const Array& array, unsigned alignment, bool mayBeStrided,
               const Receiver& receiver);

}  // namespace unweave::driver
