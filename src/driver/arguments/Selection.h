// Turns the names in wrt, tangents and cotangents into the parameters of a derivative.
#pragma once

#include "driver/arguments/Call.h"

namespace unweave::driver {

using Selection = std::vector<const Parameter*>;

/// The pointers through which buffers that hold floats are written.
Selection selectOutputs(const Call& call);
/// What `wrt` names, or the default that VjpOptions describes. Refuses what holds no floats.
Selection selectInputs(const Call& call, const std::optional<Names>& wrt);

/// The buffers and scalars that hold floats among these, each once and in increasing order.
autodiff::Parameters indicesOf(const Call& call, const Selection& selection);
/// From these inputs to all the outputs.
autodiff::Request requestFor(const Call& call, autodiff::Parameters inputs);

/// Tangents or cotangents that have been checked, by the index of their scalar or their buffer.
struct Seeds : std::map<unsigned, runtime::Argument> {
  std::vector<Array> arrays;  ///< Keeps alive those that had to be copied.
};
Seeds checkTangents(const Call& call, const Record& tangents);
Seeds checkCotangents(const Call& call, const Record& cotangents, Placement& placement);

}  // namespace unweave::driver
