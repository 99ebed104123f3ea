#pragma once

#include "driver/arguments/Placement.h"
#include "driver/compile/CompiledEntry.h"
#include "unweave/Entry.h"

namespace unweave::driver {

/// An entry with a launch shape and arguments that have passed every check. It keeps its arrays alive.
/// Indices are those of the parameters of the entry's IR function.
class Call {
 public:
  /// Pointers that are given one array.
  using Aliases = std::vector<std::pair<unsigned, unsigned>>;

  /// Without `aliases`, the addresses of the arrays tell which are one. With them, the arrays need have no memory until
  /// moveBuffer gives them some.
  Call(std::shared_ptr<const CompiledEntry> entry, const std::optional<LaunchShape>& shape, const Arguments& arguments,
       const std::optional<Aliases>& aliases = {});

  struct Assumptions {
    Aliases same;
    std::map<unsigned, DataType> contents;  ///< Of the arrays for pointers whose types do not say.
  };
  /// Stands for any call that is as assumed. Its launch sites may be visited, but not run.
  Call(std::shared_ptr<const CompiledEntry> entry, const Assumptions& assumptions);
  /// Stands for any call with distinct buffers. Its launch sites may be visited, but not run.
  Call(std::shared_ptr<const CompiledEntry> entry, const std::optional<LaunchShape>& shape);

  const CompiledEntry& entry() const { return *entry_; }
  const Specialization& specialization() const { return entry_->specialize(aliasing_); }
  const std::vector<runtime::Argument>& arguments() const { return arguments_; }
  const transform::Aliasing& aliasing() const { return aliasing_; }
  const Placement& placement() const { return placement_; }
  Backend backend() const { return placement_.backend(entry_->backend()); }
  const runtime::Device& device() const { return *device_; }
  /// Runs one of the entry's programs that writes what the entry does.
  void run(const HostProgram& program, std::span<const runtime::Argument> arguments, const Launcher& launcher) const;
  /// Notes that the globals were written, as `run` does.
  void noteRun() const;
  /// Has the call use other memory for a buffer, under all its names.
  void moveBuffer(unsigned index, std::byte* data);
  void setScalar(unsigned index, ir::Bits bits) { arguments_[index].bits = bits; }

  /// What was given for a pointer; null for a null pointer and for a scalar.
  const Array* array(unsigned index) const;
  /// The first parameter that has the same array. A scalar and a null pointer have themselves.
  unsigned bufferOf(unsigned index) const;
  /// Whether the buffer is written, through this parameter or another.
  bool isWritten(unsigned index) const;
  /// Whether it is a float, or was given an array that holds floats.
  bool holdsFloats(const Parameter& leaf) const;
  bool wasGivenInOrder(const Parameter& aggregate) const;

 private:
  explicit Call(std::shared_ptr<const CompiledEntry> entry);
  void bindShape(const LaunchShape& shape);
  void bindLeaf(const Parameter& leaf, const Value& value);
  void bindArray(const Parameter& pointer, const Array& array);
  void bindGlobals();
  void findAliases();
  void assumeAliases(const Aliases& aliases);
  void chooseLayouts();
  ir::Layout layoutOf(const Parameter& pointer) const;

  std::shared_ptr<const CompiledEntry> entry_;
  std::vector<runtime::Argument> arguments_;
  std::vector<std::pair<unsigned, Array>> arrays_;
  std::vector<const Parameter*> givenInOrder_;
  transform::Aliasing aliasing_;
  Placement placement_;
  runtime::DevicePtr device_ = runtime::host();
};

}  // namespace unweave::driver
