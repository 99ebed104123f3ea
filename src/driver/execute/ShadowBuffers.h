#pragma once

#include <list>

#include "driver/arguments/Selection.h"

namespace unweave::driver {

/// Memory from the pool that stands in for a buffer.
struct Scratch {
  /// Uninitialised. Its address is as well aligned as the buffer's and no better, since a kernel may branch on that.
  static Scratch like(const runtime::Device& device, const runtime::Buffer& buffer);
  static Scratch zeroed(const runtime::Device& device, const runtime::Buffer& like);
  static Scratch copyOf(const runtime::Device& device, const runtime::Buffer& buffer);

  std::shared_ptr<const void> owner;
  runtime::Buffer buffer;
};

/// The arguments of a derivative: the entry's, and then the shadows. Each `index` is that of the argument shadowed.
class Shadows {
 public:
  Shadows(const Call& call, const runtime::Device& device)
      : arguments(call.arguments()), call_(call), device_(device) {}

  void borrow(unsigned index, runtime::Argument shadow);
  void own(unsigned index, Scratch shadow);
  /// A shadow that the derivative writes, which starts as the seed or as zeros.
  void ownSeeded(unsigned index, const Seeds& seeds);

  Record results(const Selection& selection) const;

  std::vector<runtime::Argument> arguments;

 private:
  Value resultFor(const Parameter& parameter) const;
  Value resultForLeaf(const Parameter& leaf) const;

  const Call& call_;
  const runtime::Device& device_;
  std::map<unsigned, Scratch> owned_;
  std::list<std::string> names_;
};

}  // namespace unweave::driver
