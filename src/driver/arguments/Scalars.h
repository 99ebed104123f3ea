// Checks the values that are given for scalars. Nothing is converted unless it keeps its meaning.
#pragma once

#include "driver/arguments/Signature.h"

namespace unweave::driver {

/// For messages, such as "the float 2.5" or "an array of float32".
std::string describe(const Value& value);

/// The bits of `value` as a bool, an integer or a float, whichever the parameter is.
ir::Bits scalarBits(const Parameter& parameter, const Value& value);

/// Every scalar of a small array, in order. `receiver` is what it was given for.
Sequence scalarsIn(const Array& array, const std::string& receiver);

}  // namespace unweave::driver
