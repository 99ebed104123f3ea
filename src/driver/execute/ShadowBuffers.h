#pragma once

#include "driver/arguments/Selection.h"

namespace unweave::driver {

/// Memory from the pool that stands in for a buffer.
struct Scratch {
  /// Uninitialised. Its address is as well aligned as the buffer's and no better, since a kernel may branch on that.
  static Scratch like(const runtime::Device& device, const runtime::Buffer& buffer);
  static Scratch zeroed(const runtime::Device& device, const runtime::Buffer& like);
  static Scratch copyOf(const runtime::Device& device, const runtime::Buffer& buffer);

  Shadow asShadow() const { return {pointerTo(buffer), owner}; }
  /// An array like another, in this memory.
  Array asArray(Array like) const;

  std::shared_ptr<const void> owner;
  runtime::Buffer buffer;
};

/// What a derivative may take besides primals and derivatives.
struct OtherArguments {
  std::span<const runtime::Buffer> residuals;  ///< By number. One that is not kept is empty.
  uint64_t budget = 0;
};

/// An argument for each parameter of a derivative, going by its role. If no derivatives are given, or no residuals,
/// then those are all empty.
std::vector<runtime::Argument> argumentsFor(const HostProgram& program, std::span<const runtime::Argument> primals,
                                            const Shadows& derivatives, const OtherArguments& others = {});

}  // namespace unweave::driver
