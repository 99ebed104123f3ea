// Between the parameters of the source and the indices that derivatives go by: wrt, seeds, and the results by name.
#pragma once

#include "driver/arguments/Call.h"

namespace unweave::driver {

using Selection = std::vector<const Parameter*>;

/// The pointers through which buffers that hold floats are written.
Selection selectOutputs(const Call& call);
/// Those of them that are named, or are members of what is. Refuses a name that has none.
Selection selectOutputs(const Call& call, const Names& names);
/// What `wrt` names, or the default that VjpOptions describes. Refuses what holds no floats.
Selection selectInputs(const Call& call, const std::optional<Names>& wrt);
/// Refuses a parameter that holds no floats.
void checkInput(const Call& call, const Parameter& parameter);

/// The buffers and scalars that hold floats among these, each once and in increasing order.
autodiff::Parameters indicesOf(const Call& call, const Selection& selection);
/// From these inputs to all the outputs.
autodiff::Request requestFor(const Call& call, autodiff::Parameters inputs);

/// A tangent, a cotangent or a gradient. That of a buffer is a buffer like it. The tangent of a scalar is its bits, and
/// its gradient is a buffer of one double.
struct Shadow {
  runtime::Argument argument;
  std::shared_ptr<const void> owner;
};
/// By the index of their scalar or their buffer.
using Shadows = std::map<unsigned, Shadow>;

/// Checks the tangents or the cotangents that are given for a call, which must outlive it.
class Seeds {
 public:
  enum Kind : uint8_t { Tangents, Cotangents };

  Seeds(const Call& call, Kind kind, const Record& byName = {});
  void add(const Parameter& parameter, const Value& value);

  const Shadows& shadows() const { return shadows_; }
  /// Where they are ready. Cotangents may be on another stream than the call.
  runtime::DevicePtr device() const { return placement_.open(call_.backend()); }

 private:
  Shadow check(const Parameter& leaf, const Value& value);
  void addLeaf(const Parameter& leaf, const Value& value);
  std::string_view noun() const { return kind_ == Tangents ? "tangent" : "cotangent"; }

  const Call& call_;
  Kind kind_;
  Placement placement_;
  Shadows shadows_;
  std::map<unsigned, const Parameter*> givenFor_;
};

/// The derivatives of these, by name and in the form of their arguments. They were computed on `device`.
Record recordOf(const Call& call, const Selection& selection, const Shadows& shadows, const runtime::Device& device);

}  // namespace unweave::driver
